// Adds a role's permissions to the user's own agents. Only a plugin sees the fully merged configuration.
//
// Options:
//   defaultRules   permissions that the user's rules override
//   finalRules     permissions that override the user's rules
//   readOnlyTools  for a query, the only tools that may run
const INSTRUCTIONS_START = "\n\n<system-reminder>\n";

// The last matching rule wins, and the order of rules is the order of keys.
function appendRules(permission, rules) {
  const otherEntries = Object.entries(permission ?? {}).filter(([name]) => !(name in rules));
  return { ...Object.fromEntries(otherEntries), ...rules };
}

export const LoomworkPolicy = async (_, { defaultRules, finalRules, readOnlyTools }) => ({
  config: async (config) => {
    config.permission = appendRules({ ...defaultRules, ...config.permission }, finalRules);
    for (const agent of Object.values(config.agent ?? {})) {
      agent.permission = appendRules(agent.permission, finalRules);
    }
    // The plan agent cannot edit.
    if (!readOnlyTools && config.default_agent === "plan" && !config.agent?.build?.disable) {
      config.default_agent = "build";
    }
    // These servers start in the worktree, where they could run the candidate's code.
    if (readOnlyTools) Object.assign(config, { mcp: {}, lsp: false });
  },
  "tool.execute.before": async ({ tool }) => {
    if (readOnlyTools && !readOnlyTools.includes(tool)) throw new Error(`You can only read, so ${tool} is denied.`);
  },
  // `read` appends each AGENTS.md above the file. The file's own lines are numbered, so they cannot match.
  "tool.execute.after": async ({ tool }, result) => {
    if (readOnlyTools && tool === "read" && result.metadata?.loaded?.length) {
      result.output = result.output.split(INSTRUCTIONS_START)[0];
    }
  },
});
