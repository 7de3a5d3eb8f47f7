// Emits the events that opencode's JSON output omits: retries, tool starts and subagent requests.
const emitEvent = (event) => process.stderr.write(`\n${JSON.stringify(event)}\n`);

export const LoomworkEvents = async () => ({
  "tool.execute.before": async ({ tool }, { args }) => emitEvent({ loomwork: "action", tool, input: args }),
  event: async ({ event: { type, properties } }) => {
    const { status, part } = properties ?? {};
    if (type === "session.status" && status.type === "retry") {
      const { attempt, message, next } = status;
      emitEvent({ loomwork: "retry", attempt, message, seconds: (next - Date.now()) / 1000 });
    } else if (type === "session.error" && properties.error) {
      emitEvent({ type: "error", error: properties.error });
    } else if (type === "message.part.updated" && part.type === "step-finish") {
      const { input, output, reasoning, cache } = part.tokens;
      const tokens = input + output + reasoning + cache.read + cache.write;
      emitEvent({ loomwork: "request", id: part.id, tokens, cost: part.cost });
    }
  },
});
