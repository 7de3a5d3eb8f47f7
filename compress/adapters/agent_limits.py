"""Each agent's built-in truncation of tool output, and its size limit for a hook's replacement."""

_MIN_OUTPUT_LIMIT = 9_800
# Above these lengths, the agent truncates the hook's output too. They reserve space for an exit code.
_MAX_OUTPUT_LIMIT_BY_AGENT = {
    "claude": 29_800,
    "codex": 9_800,
    "gemini": 39_600,
    "opencode": 51_000,
    "copilot": 20_000,
}


def apply_native_truncation(agent_name: str, output: str, *, has_failed: bool = False) -> str:
    """Return the part of `output` that the agent shows its model without a hook, minus truncation notices."""
    match agent_name:
        case "claude" if has_failed:
            return _truncate_middle(output[:30_000], 5_000, 5_000)
        case "claude":
            return output if len(output) <= 30_000 else output[:2_000]
        case "codex":
            return _truncate_middle(output, 20_000, 20_000)
        case "copilot":
            return output if len(output) <= 20_480 else output[:500]
        case "gemini":
            return _truncate_middle(output, 8_000, 32_000)
        case "opencode":
            return "\n".join(output[-51_200:].split("\n")[-2_000:])
    return output


def get_output_limit(agent_name: str, native_output: str) -> int:
    """Return the length of `native_output`, raised to fit a failure report and capped at the hook limit."""
    return min(
        max(len(native_output), _MIN_OUTPUT_LIMIT),
        _MAX_OUTPUT_LIMIT_BY_AGENT.get(agent_name, len(native_output)),
    )


def _truncate_middle(output: str, head_length: int, tail_length: int) -> str:
    return (
        output if len(output) <= head_length + tail_length else output[:head_length] + output[-tail_length:]
    )
