// The user's decisions: the buttons, their confirmation dialogs, and the progress and result of each job.

import { describeError, fetchJson, postJson, requestRefresh } from "./api.js";
import { renderQuote, renderText } from "./components.js";
import { renderDiffViewer } from "./diff.js";
import { h } from "./dom.js";
import { formatCount } from "./numbers.js";
import { showToast } from "./toasts.js";

const JOB_POLL_MS = 300;
const OFFLINE_POLL_MS = 2000;
const NOTE_FIELD = { label: "Note for the agent (optional)" };

const describeResumption = (goal) => (goal.status === "running" ? "" : " The goal is not running, so this takes effect in its next run.");

// Each function describes one decision: the server's `action`, the button's `label`, and the dialog's content.
const DECISIONS = {
  approve: (goal, task) => ({
    action: "approve",
    label: "Approve",
    variant: "primary",
    title: `Approve \`${task.handle}\`?`,
    description: `This permits exactly the change below. It is graded again, and lands on \`${goal.branch}\` if it passes. No agent runs.`,
    renderDetails: async () => [
      renderQuote("Why it needs approval", task.request.text),
      await renderDiffViewer(goal, { task: task.id }, { flaggedPaths: task.request.paths }),
    ],
  }),
  confirm: (goal, task) => ({
    action: "approve",
    label: "Mark as done",
    variant: "primary",
    title: `Mark \`${task.handle}\` as done?`,
    description: "This is a manual task. Its box is ticked on your word, and the tasks that depend on it can start.",
  }),
  answer: (goal, task) => ({
    action: "answer",
    label: "Answer",
    variant: "primary",
    title: `Answer the question about \`${task.handle}\``,
    description: `The next attempt gets the question and your answer.${describeResumption(goal)}`,
    renderDetails: () => renderQuote("The agent asks", task.request.text),
    field: { label: "Your answer", isRequired: true },
  }),
  revise: (goal, task) => ({
    action: "retry",
    label: "Request changes",
    title: `Request changes to \`${task.handle}\``,
    description: `An agent gets the task's work and your note, and revises the work.${describeResumption(goal)}`,
    field: { label: "What should change?", isRequired: true },
  }),
  retry: (goal, task) => ({
    action: "retry",
    label: "Retry",
    title: `Retry \`${task.handle}\`?`,
    description: `The task gets a new set of attempts, starting from its saved work.${describeResumption(goal)}`,
    field: NOTE_FIELD,
  }),
  reject: (goal, task) => {
    const dependantHandles = goal.tasks?.filter((other) => other.after.includes(task.id)).map(({ handle }) => handle) ?? [];
    const effect = task.commit ? `\`${goal.branch}\` is rebuilt without the task's commit, and the later commits are graded again. ` : "";
    const dependants = dependantHandles.length ? ` The tasks that depend on it reopen, and wait for it: ${dependantHandles.join(", ")}.` : "";
    return {
      action: "reject",
      label: "Reject",
      variant: "destructive",
      title: `Reject \`${task.handle}\`?`,
      description: `${effect}The work is kept under a ref, and no run starts the task until you retry it.${dependants}`,
      field: { label: "Reason (optional)" },
    };
  },
  cancel: (goal, task) => ({
    action: "cancel",
    label: "Cancel task",
    variant: "destructive",
    title: `Cancel \`${task.handle}\`?`,
    description: "The task's agent is stopped, and its work is kept. The other tasks continue.",
  }),
  stop: () => ({
    action: "stop",
    label: "Stop the run",
    variant: "destructive",
    title: "Stop the run?",
    description: "All agents are stopped, and their work is saved. Running the goal again resumes it.",
  }),
  apply: (goal) => {
    const unfinishedCount = goal.task_count - goal.done_count;
    const warning = unfinishedCount ? ` Not done, so not included: ${formatCount(unfinishedCount, "task")}.` : "";
    return {
      action: "apply",
      label: "Apply",
      variant: goal.status === "met" ? "primary" : "",
      title: `Merge \`${goal.branch}\` into your current branch?`,
      description: `This changes the files in your checkout. If your branch has moved, the merge is graded first.${warning}`,
    };
  },
};

function listTaskDecisions(goal, task) {
  if (task.request) return { approval: ["approve", "revise", "reject"], question: ["answer", "reject"], manual: ["confirm"] }[task.request.kind];
  if (["done", "landed"].includes(task.state)) return !task.commit ? [] : goal.result === "unmerged" ? ["revise", "reject"] : goal.result === "merged" ? ["revise"] : [];
  if (task.state === "open") return goal.status === "running" ? ["cancel"] : [];
  return task.state === "skipped" ? [] : ["retry"];
}

function renderButtons(names, goal, task) {
  const buttons = names.map((name) => {
    const { label, variant } = DECISIONS[name](goal, task);
    // The key keeps a focused button from turning into another decision when the page is patched.
    const properties = { class: variant, "data-key": `${name} ${task?.id}`, "aria-haspopup": "dialog" };
    return h("button", { ...properties, onclick: () => openDialog(DECISIONS[name](goal, task), goal, task) }, label);
  });
  return h(".actions", buttons);
}

export const renderTaskActions = (goal, task) => renderButtons(listTaskDecisions(goal, task), goal, task);
export const renderGoalActions = (goal) => renderButtons(goal.status === "running" ? ["stop"] : goal.result === "unmerged" ? ["apply"] : [], goal);

async function openDialog(decision, goal, task) {
  if (document.querySelector("dialog")) return;
  const { action, label, variant, title, description, field, renderDetails } = decision;
  // All submissions of one dialog have one id, so the server runs the action at most once.
  const request = { id: crypto.getRandomValues(new Uint32Array(4)).join("-"), action, goal: goal.name, task: task?.id, version: task?.version ?? goal.result_version };
  const textarea = field && h("textarea", { rows: 4, required: field.isRequired && "", autofocus: "" });
  const details = h(".details");
  const errorMessage = h("p.outcome.danger", { role: "alert" });
  const submitButton = h("button", { class: variant || "primary", disabled: "" }, label);
  // The second click of a double click lands wherever the dialog has opened.
  const ignoreRepeatedClick = (event) => event.detail > 1 && event.target.matches("button") && (event.preventDefault(), event.stopPropagation());

  async function submitDecision(event) {
    event.preventDefault();
    if (submitButton.disabled) return;
    submitButton.disabled = true;
    try {
      watchJob(await postJson("actions", { ...request, text: textarea?.value.trim() }));
      dialog.close();
    } catch (error) {
      errorMessage.replaceChildren(...h("p", renderText(describeError(error))).childNodes);
      submitButton.disabled = false;
    }
  }

  const form = h(
    "form",
    { onsubmit: submitDecision },
    h("h2", { id: "dialog-title" }, renderText(title)),
    task && h("p.muted", renderText(task.title)),
    h("p", renderText(description)),
    details,
    textarea && h("label", field.label, textarea),
    errorMessage,
    h(".actions", h("button", { type: "button", autofocus: !field && "", onclick: () => dialog.close() }, "Close"), submitButton),
  );
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, form);
  dialog.addEventListener("click", ignoreRepeatedClick, { capture: true });
  dialog.addEventListener("close", () => dialog.remove());
  textarea?.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit());
  document.body.append(dialog);
  dialog.showModal();
  try {
    details.replaceChildren(...h("div", await renderDetails?.()).childNodes);
    submitButton.disabled = false; // only once the user can see what they decide on
  } catch (error) {
    errorMessage.textContent = describeError(error);
  }
}

async function watchJob(job) {
  const subject = `\`${`${job.action} ${job.task}`.trim()}\``;
  while (job.state === "running") {
    showToast(job.id, "active", `${subject} is in progress`, job.message);
    let delayMs = JOB_POLL_MS;
    try {
      const { jobs } = await fetchJson("jobs");
      job = jobs.find(({ id }) => id === job.id) ?? { ...job, state: "failed", message: "The server has no record of the action." };
    } catch (error) {
      job = { ...job, message: `${describeError(error)} \`loomwork status\` shows the action's result.` };
      delayMs = OFFLINE_POLL_MS;
    }
    if (job.state === "running") await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
  showToast(job.id, job.state === "succeeded" ? "success" : "danger", `${subject} ${job.state}`, job.message);
  requestRefresh();
}

/** Show the jobs that were started before the page was loaded. */
export async function resumeRunningJobs() {
  const { jobs } = await fetchJson("jobs").catch(() => ({ jobs: [] }));
  jobs.filter((job) => job.state === "running").forEach(watchJob);
}
