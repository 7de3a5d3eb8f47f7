"""Formats a run as a JUnit report: a test case for each task, and one for the goal."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.reports.formatting import format_proof
from loomwork.orchestrator.reports.run_view import FAILURE_STATUSES, RunView, TaskView
from loomwork.workers.base.text import strip_control_sequences

_INVALID_XML_CHARACTERS = dict.fromkeys((0xFFFE, 0xFFFF))


def format_junit_report(run_view: RunView) -> str:
    assert run_view.end_event
    goal, now = run_view.start_event.goal_path, run_view.last_event_time
    suite = Element("testsuite", name=goal, time=f"{now - run_view.start_time:.3f}")
    for task in run_view.tasks.values():
        name, seconds = f"{task.title} [{task.id}]", f"{task.get_duration_seconds(now):.3f}"
        case = SubElement(suite, "testcase", classname=goal, name=name, time=seconds)
        if task.state in FAILURE_STATUSES:
            SubElement(case, "failure", type=task.state, message=task.reason or "").text = task.evidence
        elif task.state is TaskStatus.DONE:
            SubElement(case, "system-out").text = _format_proof_output(task)
        else:
            SubElement(case, "skipped", message=task.reason or "the run ended before the task was done")
    # Without this case, a run that stopped early would have only skipped cases, and appear to pass.
    goal_case = SubElement(suite, "testcase", classname=goal, name="The goal is met", time="0")
    if not run_view.end_event.is_met:
        SubElement(goal_case, "failure", type="not met", message=run_view.end_event.reason or "")
    for attribute, xpath in {"tests": "*", "failures": "*/failure", "skipped": "*/skipped"}.items():
        suite.set(attribute, str(len(suite.findall(xpath))))
    suite.set("errors", "0")
    root = Element("testsuites", suite.attrib)
    root.append(suite)
    indent(root)
    for element in root.iter():
        element.attrib = {name: _sanitize_xml_text(value) for name, value in element.items()}
        element.text = element.text and _sanitize_xml_text(element.text)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _format_proof_output(task: TaskView) -> str:
    return "\n".join([f"{task.commit}: {format_proof(task)}", *task.proof_tests])


def _sanitize_xml_text(text: str) -> str:
    return strip_control_sequences(text).translate(_INVALID_XML_CHARACTERS)
