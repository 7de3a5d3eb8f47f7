"""The rules that read a Markdown plan by its structure."""

from graphlib import TopologicalSorter
from random import Random

import pytest

from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.workers.base.errors import InvalidRequestError
from tests.support.markdown_plans import parse_text


def format_waves(text):
    """Return the titles of the open tasks. `>` separates the groups that become ready together."""
    tasks_by_id = {task.id: task for task in parse_text(text).tasks if not task.is_ticked}
    sorter = TopologicalSorter({task.id: tasks_by_id.keys() & task.after for task in tasks_by_id.values()})
    sorter.prepare()
    waves = []
    while ready_ids := sorter.get_ready():
        waves.append(", ".join(sorted(tasks_by_id[task_id].title for task_id in ready_ids)))
        sorter.done(*ready_ids)
    return " > ".join(waves)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("## Etapa 1: Base", "## Etapa 2: Entrega"),
        ("## 🚀 **Schritt 9** - Daten", "## ✅ **Schritt 10** - Ansicht"),
        ("## Этап 1. Данные", "## Этап 2. Экран"),
        ("## 第九阶段", "## 第十一阶段"),
        ("## フェーズ\uff11", "## フェーズ\uff12"),
        ("## 1단계 준비", "## 2단계 구현"),
        ("## Partie IV : Socle", "## Partie V : Vues"),
        ("## Part A", "## Part B"),
        ("## Week 1", "## Weeks 2-3"),
        ("## Phase 2", "## Phase 2.1"),
        ("## 1) Data", "## 2) Views"),
        ("**Fase 1**", "\n**Fase 2**"),
        ("## Short term", "## Long term"),
        ("## Prioridade alta", "## Prioridade baixa"),
        ("## Backend", "## Deployment"),
    ],
)
def test_phases_run_in_order(first, second):
    assert format_waves(f"{first}\n- [ ] a\n- [ ] b\n{second}\n- [ ] c") == "a, b > c"


@pytest.mark.parametrize(
    ("first", "second"),
    [("Backend", "Frontend"), ("Error 404", "Error 500"), ("2FA", "3D view"), ("Issue #4", "Issue #5")],
)
def test_other_sections_run_in_parallel(first, second):
    goal = parse_text(f"## {first}\n- [ ] a\n## {second}\n- [ ] b")
    assert ([task.after for task in goal.tasks], goal.interpretation) == ([(), ()], None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Next\n### Sprint 3\n- [ ] c\n## Now\n### Sprint 2\n- [ ] b", "b > c"),
        ("## Setup\n- [ ] a\n## Fase 1\n- [ ] b\n## Fase 2\n- [ ] c\n## Fim\n- [ ] d", "a > b > c > d"),
        ("## Fase 1\n### Dia 1\n- [ ] a\n### Dia 2\n- [ ] b\n## Fase 2\n### Dia 1\n- [ ] c", "a > b > c"),
        ("- [ ] Paso 1: x\n  - [ ] a\n  - [ ] b\n- [ ] Paso 2: y\n  - [ ] c", "a, b > c"),
        ("1. Data\n   - [ ] a\n   - [ ] b\n2. Views\n   - [ ] c", "a, b > c"),
        ("1. [ ] a\n2. [x] b\n3. [ ] c", "a > c"),
        ("- [ ] a\n- [ ] b\n- [ ] Done when: c", "a, b > Done when: c"),
        ("## 阶段一览\n文\n## 阶段1\n文\n## 阶段2\n### 验收标准\n- [ ] a", "阶段1 > 阶段2"),
        ("## Schritte\n- [ ] a\n- [ ] b", "a > b"),
        ("- [ ] Add 1 test\n- [ ] Add 2 pages", "Add 1 test, Add 2 pages"),
        ("1. [ ] a\n   id: a\n2. [ ] b", "a, b"),
        ("## Tasks / Subtasks\n- [ ] p\n  - [ ] a\n  - [ ] b\n- [ ] c\n## QA Results\n- [ ] d", "a > b > c"),
    ],
)
def test_order_follows_the_outline(text, expected):
    assert format_waves(text) == expected


DESIGN_PROSE = "## Contexto\nProsa\n## Modelo\nProsa\n## Rotas\nProsa\n"
AREA_SECTIONS = "## Datos\n- [ ] a\n- [ ] b\n## Vistas\n- [ ] c\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (DESIGN_PROSE + AREA_SECTIONS, "a, b > c"),
        (f"VERIFY: make\n{DESIGN_PROSE}{AREA_SECTIONS}", "a, b > c"),
        (f"{AREA_SECTIONS}## Testing\n- [ ] d", "a, b > c > d"),
        (f"## Background\nProse\n## Constraints\nProse\n{AREA_SECTIONS}", "a, b, c"),
        (f"{DESIGN_PROSE}{AREA_SECTIONS}  - id: c", "a, b, c"),
        ("## Phase 1\nProse\n## Phase 2\nProse\n## To-dos\n- [ ] a\n- [ ] b", "a > b"),
    ],
)
def test_sections_of_a_design_document_run_in_file_order(text, expected):
    assert format_waves(text) == expected


@pytest.mark.parametrize("header", ["VERIFY: make\n", "---\nverify: make\n---\n"])
@pytest.mark.parametrize(
    "body", [f"{AREA_SECTIONS}## Testing\n- [ ] d", "1. [ ] a\n2. [ ] b\n3. [ ] c\n4. [ ] d"]
)
def test_checklist_with_a_verify_command_stays_parallel(header, body):
    assert format_waves(f"{header}\n{body}") == "a, b, c, d"


@pytest.mark.parametrize(
    "heading", ["Test plan", "Testing checklist", "Sign-off", "Verificación", "测试清单"]
)
def test_checks_of_a_design_document_are_criteria_only_if_it_lists_no_task(heading):
    checks = f"## {heading}\n- [ ] z"
    goal = parse_text(DESIGN_PROSE + checks)
    assert (goal.tasks, [item.text for item in goal.rubric]) == ((), ["z"])
    assert format_waves(f"{DESIGN_PROSE}{AREA_SECTIONS}{checks}") == "a, b > c > z"
    assert format_waves(f"## Background\nProse\n{checks}") == "z"


@pytest.mark.parametrize(
    "heading",
    [
        "Checklist",
        "Implementation\n### Validation",
        "Checklist to add validation",
        "Async futures",
        "Optionals",
    ],
)
def test_work_under_an_ambiguous_heading_is_a_task(heading):
    assert format_waves(f"{DESIGN_PROSE}## {heading}\n- [ ] a") == "a"


@pytest.mark.parametrize(
    ("heading", "command"),
    [
        ("Final checklist", None),
        ("Manual testing", None),
        ("Test plan", None),
        ("Success criteria", "npm publish"),
    ],
)
def test_code_span_is_a_command_only_under_a_criteria_heading(heading, command):
    goal = parse_text(f"{DESIGN_PROSE}## {heading}\n- [ ] `npm publish`")
    assert [item.command for item in goal.rubric] == [command]


def test_phase_that_no_task_covers_is_reported():
    goal = parse_text("## Phase 1\n- [ ] a\n## Phase 2\nProse\n## Phase 3 (done)\nProse")
    assert "phases with no checkbox are not run (line 3)" in goal.interpretation


def test_checkbox_with_the_title_of_an_unnumbered_section_is_a_task():
    assert format_waves("## Docs\n- [ ] API\n- [ ] CLI\n## API\n- [ ] a\n## CLI\n- [ ] b") == "API, CLI, a, b"


ROADMAP = """\
## Overview
- [ ] **Stage 1: Hives** - count them
- [ ] **Stage 2: Honey** - weigh it
- [ ] **Stage 3: Sales**
### Stage 1: Hives
- [ ] 01-01: a
- [ ] 01-02: b
### Stage 2: Honey
- [ ] 02-01: TBD
### Stage 3: Sales
- [ ] c
"""


def test_summary_is_ticked_with_its_section_or_is_the_task_of_an_empty_section(tmp_path):
    assert format_waves(ROADMAP) == "01-01: a > 01-02: b > **Stage 2: Honey** - weigh it > c"
    (path := tmp_path / "ROADMAP.md").write_text(ROADMAP)
    goal_file = GoalFile(path)
    first_id, second_id = (task.id for task in goal_file.goal.tasks[:2])
    goal_file.sync_checkboxes({first_id})
    assert path.read_text() == ROADMAP.replace("[ ] 01-01", "[x] 01-01")
    goal_file.sync_checkboxes({first_id, second_id})
    assert path.read_text() == ROADMAP.replace("[ ] 01-", "[x] 01-").replace("[ ] **Stage 1", "[x] **Stage 1")
    goal_file.sync_checkboxes(set())
    assert path.read_text() == ROADMAP


@pytest.mark.parametrize(
    "titles",
    [
        ["Phase 1 design review", "Phase 2 design review"],
        ["Phase 1: Deploy to staging", "Phase 2: Deploy to production"],
        ["Phase 1: Data table", "Phase 1: Data import", "Phase 2: Views"],
    ],
)
def test_checkbox_that_only_mentions_a_phase_is_a_task(titles):
    text = "".join(f"- [ ] {title}\n" for title in titles)
    goal = parse_text(f"{text}## Phase 1: Data\n- [ ] a\n## Phase 2: Views\n- [ ] b")
    assert [task.title for task in goal.tasks] == [*titles, "a", "b"]


def test_overview_of_task_headings_is_ticked_with_them(tmp_path):
    text = "- [ ] Task 1: A\n- [ ] Task 2: B\n## Task 1: A\n- [ ] x\n- [ ] y\n## Task 2: B\nProse\n"
    (path := tmp_path / "plan.md").write_text(text)
    assert GoalFile(path).sync_checkboxes({"1", "2"}) == set()
    assert path.read_text() == text.replace("[ ]", "[x]")


def test_phase_with_only_criteria_is_a_task_and_its_manual_criterion_stays_open(tmp_path):
    text = (
        "## Fase 1: Rede\nMude rede.py\n### Critérios de aceitação\n#### Automáticos\n- [ ] Liga\n"
        "#### Testes manuais\n- [ ] Pisca\n## Fase 2: Painel\nProsa\n## Fase 3: Som\nProsa\n"
        "## Critérios de sucesso\n### Fase 2\n- [ ] Mostra\n### Geral\n- [ ] Rápido\n"
    )
    assert format_waves(text) == "Fase 1: Rede > Fase 2: Painel > Fase 3: Som"
    (path := tmp_path / "plano.md").write_text(text)
    goal = (goal_file := GoalFile(path)).goal
    assert [task.criteria for task in goal.tasks] == [("Liga", "Pisca"), ("Mostra",), ()]
    assert (goal.tasks[0].files, [item.text for item in goal.rubric]) == (("rede.py",), ["Rápido"])
    goal_file.sync_checkboxes({task.id for task in goal.tasks})
    assert path.read_text() == text.replace("[ ] Liga", "[x] Liga").replace("[ ] Mostra", "[x] Mostra")


@pytest.mark.parametrize(
    "heading",
    ["Akzeptanzkriterien", "验收标准", "完了条件", "Success metrics", "Checklist de verificação final"],
)
def test_criteria_are_the_rubric_in_several_languages(heading):
    goal = parse_text(f"- [ ] a\n## {heading}\n- [ ] b")
    assert ([task.title for task in goal.tasks], [item.text for item in goal.rubric]) == (["a"], ["b"])


@pytest.mark.parametrize("heading", ["Success criteria", "Manual testing"])
def test_design_whose_checkboxes_are_all_checks_is_a_prose_goal(heading):
    goal = parse_text(f"## Option 1\nProse\n## Option 2\nProse\n## {heading}\n- [ ] a")
    assert (goal.tasks, len(goal.rubric)) == ((), 1)


@pytest.mark.parametrize("title", ["_Nada por agora_", "(空)", "[Task name]", "...", "None", "TBD (later)"])
def test_placeholder_is_not_a_task(title):
    assert format_waves(f"## Doing\n- [ ] {title}\n## Next\n- [ ] a") == "a"


@pytest.mark.parametrize(
    "title", ["**Fix the login**", "None of the pages may scroll", "Step 1", "[docs](a.md)"]
)
def test_short_or_emphasized_title_is_a_task(title):
    assert len(parse_text(f"## Doing\n- [ ] {title}").tasks) == 1


@pytest.mark.parametrize(
    "title",
    [
        "Task: User Manual Verification 'Maps'",
        "Manually test the form",
        "Pruebas manuales",
        "手动测试",
        "Sign (human)",
    ],
)
def test_manual_check_follows_its_phase(title):
    text = f"## Fase 1\n- [ ] a\n- [ ] b\n- [ ] {title}\n## Fase 2\n- [ ] c"
    assert format_waves(text) == f"a, b > {title} > c"
    assert [task.is_manual for task in parse_text(text).tasks] == [False, False, True, False]


@pytest.mark.parametrize(
    "title",
    [
        "Write the user manual",
        "Add a manual test button",
        "Manual testing guide",
        "Human-readable test output",
        "Ask the user to confirm before deleting",
        "Manual test\n  - agent: codex",
        "Manual test\n  - verify: make test",
    ],
)
def test_work_that_mentions_a_manual_check_goes_to_an_agent(title):
    assert not parse_text(f"- [ ] {title}").tasks[0].is_manual


def test_checks_under_a_manual_heading_are_ready_together():
    text = "## Work\n- [ ] a\n## Manual QA\n- [ ] Run the tests\n- [ ] c"
    assert format_waves(text) == "a > Run the tests, c"
    assert [(task.is_manual, task.is_checkpoint) for task in parse_text(text).tasks[1:]] == [
        (True, False)
    ] * 2


def test_plain_dialect_infers_nothing():
    goal = parse_text("---\ndialect: plain\n---\n## Fase 1\n- [ ] TBD\n## Fase 2\n- [ ] Manual test")
    assert ([(task.after, task.agent) for task in goal.tasks], goal.interpretation) == (
        [((), None)] * 2,
        None,
    )


def test_interpretation_states_what_was_inferred():
    goal = parse_text("---\nspec: x\n---\n## Fase 1\n- [x] a\n- [ ] b\n## Fase 2\n- [ ] c\n- [ ] Manual test")
    assert goal.interpretation == (
        "Read as checklist: 3 of 4 tasks open, 1 ready to start; 1 manual, for your inbox; "
        "phases and numbered steps run in order; front matter keys ignored: 1"
    )


def test_front_matter_of_another_tool_is_ignored_even_if_it_is_invalid_yaml():
    foreign_lines = (
        "total_tasks: 3\nowner: @me\nsummary: a: b\nreviewed: true\nlane: planned\nlines: 120\npatch: 2\n"
        "reviewers: [a, b]\ntarget: v2\nmust_haves:\n  verify: nested\n"
    )
    goal = parse_text(f"---\n{foreign_lines}workers: 2\n---\n- [ ] a")
    assert goal.settings == {"workers": 2}
    assert goal.ignored_keys == tuple(line.split(":")[0] for line in foreign_lines.splitlines()[:-1])


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("wrokers: 2", "workers"),
        ("verfy: make", "verify"),
        ("maxcycles: 2", "max-cycles"),
        ("lane: 2", "lanes"),
    ],
)
def test_misspelled_setting_is_rejected(line, key):
    with pytest.raises(InvalidRequestError, match=rf"(?s)goal.md:3: .*Did you mean `{key}`"):
        parse_text(f"---\nspec: x\n{line}\n---\n- [ ] a")


@pytest.mark.parametrize("seed", range(4))
def test_random_outline_has_no_cycle_and_keeps_its_tasks_when_ticked(tmp_path, seed):
    random, path = Random(seed), tmp_path / "plan.md"
    templates = [
        *("## Fase {n}", "### Dia {n}", "## Notes", "## Testing", "## Manual QA", "## Low priority"),
        *("## High priority", "### Success criteria", "## Task {n}: t", "\n**Part {n}**"),
        *("- [ ] Fase {n}: x{i}", "- [ ] Task {n}: t", "- [ ] Manual test {i}", "- [ ] TBD", "{n}. [ ] n{i}"),
        *("- [ ] w{i}", "- [ ] w{i}\n  - [ ] c{i}", "- [ ] Write a failing test {i}", "- [ ] Run the tests"),
    ]
    for _ in range(60):
        lines = [random.choice(templates).format(n=random.randint(1, 3), i=index) for index in range(14)]
        path.write_text(text := "\n".join(["- [ ] first", *lines]))
        try:
            goal_file = GoalFile(path)
        except InvalidRequestError as error:
            assert "none of them is a task" in str(error), text
            continue
        format_waves(text)  # raises CycleError
        task_ids = [task.id for task in goal_file.goal.tasks]
        assert goal_file.sync_checkboxes(set(task_ids)) == set()
        assert [task.id for task in GoalFile(path).goal.tasks] == task_ids, text
        goal_file.sync_checkboxes(set())
        assert path.read_text() == text
