// `hookArgv` and `editToolPattern` are defined above this text when it is installed.
import { spawnSync } from "node:child_process";

export const Loomwork = async ({ client, directory }) => {
  const runHook = (event, session_id, fields = {}) => {
    const input = JSON.stringify({ session_id, cwd: directory, ...fields });
    return spawnSync(hookArgv[0], [...hookArgv.slice(1), event], { input, encoding: "utf8" });
  };
  const briefingsBySession = new Map();
  const subagentSessionIds = new Set();
  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      if (subagentSessionIds.has(sessionID)) return;
      if (!briefingsBySession.has(sessionID)) briefingsBySession.set(sessionID, runHook("start", sessionID).stdout);
      const userParts = parts.filter((part) => part.type === "text" && !part.synthetic);
      runHook("prompt", sessionID, { prompt: userParts.map((part) => part.text).join("\n") });
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (briefingsBySession.get(sessionID)) system.push(briefingsBySession.get(sessionID));
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      if (!editToolPattern.test(tool) || subagentSessionIds.has(sessionID)) return;
      const { status, stderr } = runHook("edit", sessionID, { tool_name: tool, tool_input: args });
      if (status === 2) throw new Error(stderr);
    },
    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      if (!editToolPattern.test(tool) || subagentSessionIds.has(sessionID)) return;
      const { stdout } = runHook("edited", sessionID, { tool_name: tool, tool_input: args });
      if (stdout) result.output += `\n\n${stdout}`;
    },
    event: async ({ event: { type, properties } }) => {
      if (type === "session.created" && properties.info.parentID) subagentSessionIds.add(properties.info.id);
      if (type !== "session.idle" || !briefingsBySession.has(properties.sessionID)) return;
      const { stdout: text } = runHook("stop", properties.sessionID);
      // The turn is over, so the model reads the reminder with the user's next message.
      const body = { noReply: true, parts: [{ type: "text", text, synthetic: true }] };
      if (text) await client.session.prompt({ path: { id: properties.sessionID }, body }).catch(() => {});
    },
  };
};
