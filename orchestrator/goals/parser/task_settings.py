"""Per-task settings, which all dialects support."""

from dataclasses import dataclass, replace

from loomwork.orchestrator.goals.parser.labels import GoalLabel, split_names, unwrap_code_span
from loomwork.orchestrator.goals.parser.source import GoalSource

TASK_SETTING_KEYS = frozenset({"id", "after", "verify", "files", "allow", "agent"})


@dataclass(slots=True)
class TaskSettings:
    id: GoalLabel | None = None
    verify: GoalLabel | None = None
    agent: GoalLabel | None = None
    after: tuple[GoalLabel, ...] = ()
    files: tuple[str, ...] | None = None  # None: extract the paths from the task's text
    allow: tuple[str, ...] = ()

    @property
    def signature(self) -> tuple[object, ...]:
        """Distinguishes checkboxes with equal text. Excludes `allow`, which users add to a blocked task."""
        return (self.verify and self.verify.value, self.files or (), *(label.value for label in self.after))

    @property
    def is_structured(self) -> bool:
        """Whether the task was written for Loomwork, so that its title and position imply no order."""
        return bool(self.id or self.verify or self.after)

    def apply_label(self, source: GoalSource, label: GoalLabel) -> None:
        match label.key:
            case "after":
                self.after += (label,)
            case "files":
                names = [] if label.value.lower() == "none" else split_names(label.value)
                self.files = (*(self.files or ()), *names)
            case "allow":
                self.allow += tuple(split_names(label.value))
            case "id":
                self.id = _require_single_value(
                    source, self.id, replace(label, value=unwrap_code_span(label.value) or label.value)
                )
            case "verify":
                self.verify = _require_single_value(source, self.verify, label)
            case "agent":
                self.agent = _require_single_value(source, self.agent, label)

    def merge_with(self, other_settings: TaskSettings) -> TaskSettings:
        """Return the settings of a task that combines this task and the task with `other_settings`."""
        verify = self.verify or other_settings.verify
        if self.verify and other_settings.verify and self.verify.value != other_settings.verify.value:
            verify = replace(
                self.verify, value=join_commands([self.verify.value, other_settings.verify.value])
            )
        return TaskSettings(
            self.id,
            verify,
            self.agent or other_settings.agent,
            self.after + other_settings.after,
            self.files if other_settings.files is None else (self.files or ()) + other_settings.files,
            self.allow + other_settings.allow,
        )


def join_commands(commands: list[str]) -> str:
    """Join `commands` with `&&`, in subshells where one could mask a failure or change the directory."""

    def isolate_command(command: str) -> str:
        if "#" in command or "\n" in command:
            return f"({command}\n)"
        return (
            f"({command})"
            if any(token in command for token in (";", "||", "cd ", "exit", " & "))
            else command
        )

    return commands[0] if len(commands) == 1 else " && ".join(map(isolate_command, commands))


def _require_single_value(source: GoalSource, existing: GoalLabel | None, label: GoalLabel) -> GoalLabel:
    if existing and existing.value != label.value:
        source.add_error(
            label.line,
            f"this task already has a different `{label.key}`, on line {existing.line}",
            f"Keep one `{label.key}`."
            + (" To run both commands, join them with &&." if label.key == "verify" else ""),
        )
    return existing or label
