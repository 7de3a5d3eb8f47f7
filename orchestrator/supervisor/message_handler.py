"""Applies the messages of background tasks to the run state and the job results, for the supervisor loop."""

from dataclasses import dataclass

from loomwork.orchestrator.journal.events import (
    AgentActionReported,
    CheckEnded,
    QueryAnswered,
    QueryUsageReported,
)
from loomwork.orchestrator.supervisor.attempt_launcher import AttemptLauncher
from loomwork.orchestrator.supervisor.attempt_transitions import finish_attempt
from loomwork.orchestrator.supervisor.command_handler import CommandHandler
from loomwork.orchestrator.supervisor.dispatcher import JobDispatcher
from loomwork.orchestrator.supervisor.jobs import (
    JobResults,
    QueryJob,
    QueryOutcome,
)
from loomwork.orchestrator.supervisor.messages import (
    AgentCall,
    AttemptFinished,
    CandidateBuilt,
    CheckFinished,
    CommandReceived,
    FailureReported,
    JobCancelled,
    QueryFinished,
)
from loomwork.orchestrator.supervisor.metric_transitions import detect_noise
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.agents.base import AgentExitStatus


@dataclass(frozen=True)
class MessageHandler:
    run_state: RunState
    job_results: JobResults
    dispatcher: JobDispatcher
    command_handler: CommandHandler
    attempt_launcher: AttemptLauncher

    async def apply_messages(self) -> None:
        while self.dispatcher.has_messages:
            match message := self.dispatcher.pop_message():
                case AttemptFinished(call, completed_attempt):
                    finish_attempt(self.run_state, completed_attempt)
                    self.dispatcher.agent_calls.settle_call(call, completed_attempt.result.agent_result)
                case CandidateBuilt(spec, candidate):
                    self.job_results.candidates[spec] = candidate
                case CheckFinished(check, result):
                    self.job_results.check_results[check] = result
                    detect_noise(self.run_state, check, self.job_results)
                case FailureReported(check, test_name):
                    self.job_results.add_early_failure(check, test_name)
                case QueryFinished(query_job, call, outcome):
                    self._apply_query_outcome(query_job, call, outcome)
                case CommandReceived(command):
                    await self.command_handler.handle_command(command)
                    self.attempt_launcher.reset_priority_order()
                case AgentActionReported(task_id, _, action):
                    self.run_state.add_events(message)
                    if self.run_state.metric:
                        self.run_state.metric.actions_by_task[task_id] = action
                case CheckEnded() | QueryUsageReported():
                    self.run_state.add_events(message)
                case JobCancelled():
                    pass

    def _apply_query_outcome(self, query_job: QueryJob, call: AgentCall, outcome: QueryOutcome) -> None:
        self.dispatcher.agent_calls.settle_call(call, outcome.agent_result)
        exit_status, refused_queries = outcome.agent_result.exit_status, self.job_results.refused_queries
        is_final_refusal = exit_status is AgentExitStatus.REFUSED and query_job in refused_queries
        if exit_status is AgentExitStatus.REFUSED:
            refused_queries.add(query_job)
        if exit_status.is_interruption and not is_final_refusal:
            return  # the job is still required, so it is dispatched again
        self.job_results.add_query_outcome(query_job, outcome)
        result = outcome.query_result
        self.run_state.add_events(QueryAnswered(call.role, call.task_id, result.is_approved, result.comments))
