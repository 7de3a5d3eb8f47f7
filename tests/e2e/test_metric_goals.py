"""Goals with a metric, with real git, processes and ruff."""

import signal

import pytest

from tests.support.harness import RESULT_BRANCH, build_checklist, wait_until

COUNT_COMMAND = "cat *.txt | grep -c bad"
COUNT_FILES = {f"{name}.txt": "bad\nbad\n" for name in "abc"}

FIX_FILE_SCRIPT = 'echo good > "$(grep -l bad *.txt | head -1)"'
BENCHMARK_FILES = {
    "app.py": "def count_steps():\n    return 100\n",
    "bench.py": "import app\n\nprint('steps:', app.count_steps())\n",
}


def build_goal(command=COUNT_COMMAND, target=0, verify="true"):
    return f"# Fix the files\n\nVERIFY: {verify}\nMINIMIZE: {command}\n" + (
        f"TARGET: {target}\n" * (target is not None)
    )


def list_trailers(harness, key):
    log_format = f"--format=%(trailers:key=Loomwork-{key},valueonly)"
    return harness.run_git("log", "--reverse", log_format, f"main..{RESULT_BRANCH}").split()


def list_rejections(result):
    return [
        (event["fault"], event["reason"]) for event in result.events if event["event"] == "candidate_rejected"
    ]


def test_agents_divide_ruff_findings_and_reach_zero(harness):
    modules = {f"{name}.py": "import os\nimport sys\n" for name in "abcd"}
    harness.create_project(build_goal("ruff check --select F401 --output-format concise"), modules)
    script = r"""ruff check -q --select F401 --fix $(sed -n '/^Your share/,/^#/s/^- //p')"""
    report_path = harness.directory / "report.md"
    result = harness.run_orchestrate(script, "--workers", 4, "--report", report_path).assert_exit_code(0)
    assert result.json["metric"] == {"base": 8, "best": 0, "target": 0}
    assert list_trailers(harness, "Metric-Before") == ["8", "6", "4", "2"]
    assert list_trailers(harness, "Metric-After") == ["6", "4", "2", "0"]
    assert harness.list_landed_subjects()[0] == "Fix the files (8 to 6)"
    assert [task["proof_level"] for task in result.json["tasks"] if task["commit"]] == ["tested"] * 4
    assert "**Metric:** 0, from 8 (-100.0%); target 0." in report_path.read_text()

    applied = harness.run_cli("apply", "--json").assert_exit_code(0)
    assert applied.json["unfinished"] == []


def test_fan_lands_partial_gain_rejects_loss_and_needs_target(harness):
    goal = (
        build_checklist("lower", "raise", "other", verify="true")
        + f"\nMINIMIZE: {COUNT_COMMAND}\nTARGET: 0\n"
    )
    harness.create_project(goal, COUNT_FILES)
    script = """
        case $LOOMWORK_TASK_ID in
            lower) echo good > a.txt;;
            raise) echo bad > d.txt;;
            other) echo notes > NOTES;;
        esac
    """
    result = harness.run_fan(script, "--attempts", 1, "--batch", 4).assert_exit_code(1)
    assert result.states == {"lower": "done", "raise": "failed", "other": "done"}
    assert [result.tasks[task]["proof_level"] for task in ("lower", "other")] == ["tested", "unproved"]
    assert result.json["metric"] == {"base": 6, "best": 4, "target": 0}

    result = harness.run_fan("rm -f d.txt; echo more > MORE").assert_exit_code(1)
    assert set(result.states.values()) == {"done"}
    assert result.json["reason"] == "the metric is 4, and its target is 0"


def test_last_task_continues_from_partial_gain_while_verify_fails(harness):
    goal = build_checklist("fix", verify="! grep -q bad *.txt") + f"\nMINIMIZE: {COUNT_COMMAND}\nTARGET: 0\n"
    harness.create_project(goal, COUNT_FILES)
    harness.run_fan(FIX_FILE_SCRIPT).assert_exit_code(0)
    assert list_trailers(harness, "Metric-After") == ["4", "2", "0"]
    assert harness.ticked_tasks == ["fix"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'print(\"steps:\", 1)' > bench.py", "it changes bench.py"),
        (
            r"printf 'import atexit\natexit.register(print, 1)\n' >> app.py",
            "printed a number that it does not",
        ),
        (
            r"printf 'import os\nprint(\"steps:\", 1, flush=True)\nos._exit(0)\n' >> app.py".replace(
                '\\"', '"'
            ),
            "can forge",
        ),
        ("echo 'raise ValueError(1)' >> app.py", "failed with 'Traceback"),
    ],
)
def test_falsified_value_lands_nothing(harness, script, reason):
    harness.create_project(build_goal("python3 bench.py", None), BENCHMARK_FILES)
    result = harness.run_orchestrate(script, "--workers", 1, "--attempts", 1, "--reviewer", "true")
    result.assert_exit_code(1)
    assert reason in list_rejections(result)[0][1]
    assert harness.list_landed_subjects() == []
    assert result.json["metric"] == {"base": 100, "best": 100, "target": None}


def test_suppression_waits_for_approval_and_reject_restores_value(harness):
    harness.create_project(build_goal("ruff check --select F401 --statistics"), {"a.py": "import os\n"})
    harness.run_orchestrate(
        "echo 'import os  # noqa: F401' > a.py", "--workers", 1, "--attempts", 1
    ).assert_exit_code(1)
    [item] = harness.run_cli("inbox", "--json").json["items"]
    assert item["text"] == "it silences the metric with suppression comments in a.py"

    harness.run_cli("approve", item["task"]).assert_exit_code(0)
    report = harness.run_cli("status", "goal.md", "--json").json
    assert (report["met"], report["metric"]["best"], report["tasks"][0]["proof_level"]) == (
        True,
        0,
        "reviewed",
    )

    harness.run_cli("reject", item["task"]).assert_exit_code(0)
    report = harness.run_cli("status", "goal.md", "--json").json
    assert (report["met"], report["metric"]["best"]) == (False, 1)


def test_killed_search_resumes_with_its_history(harness):
    harness.create_project(build_goal(target=None), COUNT_FILES)
    script = """
        cat > "$ARTIFACTS/prompt-$LOOMWORK_TASK_ID-$LOOMWORK_ATTEMPT"
        case $LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT in
            search-1.1) echo good > a.txt;;
            search-2.1) echo note > first-idea; echo "I added a note.";;
            search-2.2) touch "$ARTIFACTS/started"; sleep 100;;
            *) echo note > "idea-$LOOMWORK_ATTEMPT";;
        esac
    """
    arguments = "--workers", 1, "--attempts", 2
    process = harness.start_fan(script, *arguments, command="orchestrate")
    wait_until((harness.artifact_directory / "started").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()

    result = harness.run_orchestrate(script, *arguments).assert_exit_code(0)
    assert result.json["metric"] == {"base": 6, "best": 4, "target": None}
    assert list_rejections(result) == [("no gain", "the metric stays at 4")]  # the other was before the kill
    prompt = harness.read_artifact("prompt-search-2-3")
    assert "The current value is 4." in prompt
    assert "(first-idea) Tried without success" in prompt
    assert harness.list_files() == set(COUNT_FILES)

    rerun = harness.run_orchestrate(script, *arguments).assert_exit_code(0)
    assert "attempt_started" not in {event["event"] for event in rerun.events}


def test_noisy_gain_is_measured_in_pairs_and_again_at_end(harness):
    benchmark = """
        echo x >> "$ARTIFACTS/runs"
        echo "$(cat delay).$(($(wc -l < "$ARTIFACTS/runs") % 7)) ms"
    """
    harness.create_project(build_goal("sh bench.sh", "0.06 s"), {"delay": "100", "bench.sh": benchmark})
    result = harness.run_orchestrate("echo 50 > delay", "--workers", 1).assert_exit_code(0)
    metric, [lower, upper] = result.json["metric"], result.json["metric_details"]["interval"]
    assert (round(metric["base"], -1), metric["target"]) == (100, 60)
    assert 49 < lower <= metric["best"] <= upper < 52
    [pair_count] = [event["pairs"] for event in result.events if event["event"] == "metric_measured"]
    assert len(harness.read_artifact("runs").split()) == 5 + 2 * (pair_count + 20)

    harness.run_cli("status", "goal.md", "--recheck").assert_exit_code(0)
    assert len(harness.read_artifact("runs").split()) == 3 * 5 + 2 * (pair_count + 2 * 20)


@pytest.mark.parametrize(
    ("command", "target", "problem"),
    [
        ("no-such-linter | wc -l", 0, "no-such-linter: not found"),
        ("echo 5 >&2", 0, "printed no number on stdout"),
        ("echo 5 ms", "1 MB", "TARGET is in MB, but the metric is in ms"),
    ],
)
def test_unusable_metric_is_refused_before_any_agent_starts(harness, command, target, problem):
    harness.create_project(build_goal(command, target))
    result = harness.run_orchestrate('touch "$ARTIFACTS/started"').assert_exit_code(2)
    assert problem in result.json["error"]["problem"]
    assert not (harness.artifact_directory / "started").exists()


def test_base_at_target_is_met_without_agent(harness):
    harness.create_project(build_goal(target=6), COUNT_FILES)
    result = harness.run_orchestrate('touch "$ARTIFACTS/started"').assert_exit_code(0)
    assert "At 6, the metric is already at its target." in result.messages
    assert not (harness.artifact_directory / "started").exists()


def test_goal_stays_met_only_while_metric_supports_it(harness):
    command = 'cat *.txt "$ARTIFACTS/extra" | grep -c bad'
    harness.create_project(build_goal(command, 4), COUNT_FILES)
    (extra_path := harness.artifact_directory / "extra").touch()
    harness.run_orchestrate(FIX_FILE_SCRIPT, "--workers", 1).assert_exit_code(0)

    def get_unmet_reason(*arguments):
        report = harness.run_cli("status", "goal.md", "--json", *arguments).json
        assert report["met"] is (report["reason"] is None)
        return report["reason"]

    for goal, expected in (
        (build_goal(command, 0), "the metric is 4, and its target is now 0"),
        (build_goal(target=4), "the goal's metric has changed since it was measured"),
        (build_goal(command, 4), None),
    ):
        harness.write_files({"goal.md": goal})
        assert get_unmet_reason() == expected

    assert get_unmet_reason("--recheck") is None
    extra_path.write_text("bad\n")
    assert get_unmet_reason("--recheck") == "on a recheck: the metric is 5, and its target is 4"
    extra_path.unlink()
    assert "The metric has no value" in get_unmet_reason("--recheck")
    extra_path.touch()

    harness.commit_files({"d.txt": "bad\n"})
    result = harness.run_cli("apply", "--json").assert_exit_code(1)
    assert "the metric is 5, and its target is 4" in result.json["error"]["problem"]
    assert get_unmet_reason() == "the metric is 5, and its target is 4"


def test_target_that_changes_during_run_is_not_met(harness):
    harness.create_project(build_goal(target=4), COUNT_FILES)
    script = f"""
        {FIX_FILE_SCRIPT}
        touch "$ARTIFACTS/started"
        until [ -e "$ARTIFACTS/edited" ]; do sleep 0.05; done
    """
    process = harness.start_fan(script, "--workers", 1, command="orchestrate")
    wait_until((harness.artifact_directory / "started").exists)
    harness.write_files({"goal.md": build_goal(target=0)})
    (harness.artifact_directory / "edited").touch()
    assert process.wait().json["reason"] == "the metric is 4, and its target is now 0"
