"""Task tiers, and the workflow phases in order. An agent reads the guidance for one phase at a time."""

from enum import StrEnum


class TaskTier(StrEnum):
    INQUIRY = "inquiry"  # asks for an answer, not a change
    TRIVIAL = "trivial"  # a mechanical edit
    STANDARD = "standard"  # one bounded fix or feature
    COMPLEX = "complex"  # has several parts, or needs a design


class WorkflowPhase(StrEnum):
    RESEARCH = "research"
    PLAN = "plan"
    TDD = "tdd"
    EXECUTE = "execute"
    OPTIMIZE = "optimize"
    REVIEW = "review"
    LEARN = "learn"
    HANDOFF = "handoff"
    SHIP = "ship"


PHASE_GUIDANCE = {
    WorkflowPhase.RESEARCH: (
        "Learn what the task touches before you change it. Start from the facts and files in the task's "
        "context, and recall what else memory knows. Read the code where memory is silent or stale. Find the "
        "callers, the tests, and the most similar code in the project. For a bug, reproduce it. "
        "You are done when you can name the files to change and how you will know that it works."
    ),
    WorkflowPhase.PLAN: (
        "Enter plan mode if your host has one, and edit nothing. Compare at least two designs, and choose. "
        "Split the work into steps that each leave the tests passing, each with its files and its proof. Say "
        "what could lose data or break a caller, and how to roll back. Steps that share no file can go to "
        "team worktrees. You are done when the user has agreed to the plan."
    ),
    WorkflowPhase.TDD: (
        "Write the test first, through the public interface. Run it, and check that it fails for the reason "
        "that you expect. Take one behaviour at a time, including edge cases and errors. "
        "You are done when each required behaviour has a test that fails."
    ),
    WorkflowPhase.EXECUTE: (
        "Make the smallest change that does the whole job, in the style of the surrounding code. Fix causes, "
        "not symptoms. Never weaken, skip or delete a test to get a pass. If the task proves larger than its "
        "tier, say so. You are done when you have run the verify command and seen it pass."
    ),
    WorkflowPhase.OPTIMIZE: (
        "Measure first, on input of a real size, and keep the command. Profile, and change only the largest "
        "cost; prefer doing less to doing it faster. Measure again, and undo what did not help. "
        "You are done when you can report both figures, and the tests still pass."
    ),
    WorkflowPhase.REVIEW: (
        "Read your whole diff against the request: missing parts, edge cases, errors, leftover code, "
        "outdated docs. If you have review_start, call it and give each team's prompt to a subagent. "
        "Check a finding before you act on it, and record a wrong one as a false positive. "
        "You are done when no high or critical finding is open."
    ),
    WorkflowPhase.LEARN: (
        "Save with memory_save what the next session could not read from the code: a decision and its "
        "reason, a constraint, a pitfall, an approach that failed. One statement each, with the files that "
        "it concerns. Correct any fact that misled you. If nothing surprised you, save nothing."
    ),
    WorkflowPhase.HANDOFF: (
        "If work remains, leave a handoff with the memory tools: what is done and proved, what is not, the "
        "next step, and the branch or worktree that contains it. Write for a reader who has none of this "
        "conversation. If nothing remains, save a summary of the session in two or three lines."
    ),
    WorkflowPhase.SHIP: (
        "Run the verify command on exactly what you will ship. Look through the diff for secrets, debug "
        "output and stray files. Update the changelog and version as the project does. Commit with a "
        "message that says why, and finalize team worktrees. "
        "Push, publish or deploy only what the user asked you to."
    ),
}
