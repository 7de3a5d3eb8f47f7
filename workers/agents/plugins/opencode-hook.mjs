// Sends opencode's tool results to Loomwork's compression hook, which is an HTTP endpoint or a command.
import { execFile } from "node:child_process";

const TOOLS = new Set(["bash", "grep", "glob", "list", "webfetch"]);
const MIN_COMPRESSIBLE_LENGTH = 1000;
const TIMEOUT_MS = 60_000;

async function callHttpHook({ url, tokenVariable }, body) {
  const headers = { authorization: `Bearer ${process.env[tokenVariable]}` };
  const response = await fetch(url, { method: "POST", headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) });
  return response.text();
}

function callCommandHook({ command: [program, ...args] }, body) {
  return new Promise((resolve, reject) => {
    const onExit = (error, stdout) => (error ? reject(error) : resolve(stdout));
    execFile(program, args, { timeout: TIMEOUT_MS }, onExit).stdin.on("error", reject).end(body);
  });
}

export const LoomworkHook = async (_, options) => ({
  "tool.execute.after": async ({ tool, callID, args }, result) => {
    if (!TOOLS.has(tool) || !(result.output?.length > MIN_COMPRESSIBLE_LENGTH)) return;
    const { exit, outputPath } = result.metadata ?? {};
    const body = JSON.stringify({ tool, args, exit, outputPath, tool_use_id: callID, output: result.output });
    try {
      const callHook = options.url ? callHttpHook : callCommandHook;
      result.output = JSON.parse(await callHook(options, body)).output ?? result.output;
    } catch {
      // If the hook fails, the model receives the original output.
    }
  },
});
