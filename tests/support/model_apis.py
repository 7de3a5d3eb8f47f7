"""The request format and the streaming response format of each model provider's API."""

import json
import uuid

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 50
_CACHED_TOKENS = 600  # included in INPUT_TOKENS; some agent programs report them separately


def _generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _format_named_events(events):
    return "".join(f"event: {name}\ndata: {json.dumps({'type': name} | data)}\n\n" for name, data in events)


def _format_unnamed_events(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def _extract_text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class AnthropicMessagesApi:
    """Anthropic's Messages API, used by Claude Code."""

    path, conversation_key = "/messages", "messages"

    def list_tools(self, body):
        return [tool["name"] for tool in body.get("tools", [])]

    def is_reply(self, item):
        return item["role"] == "assistant"

    def extract_tool_results(self, item):
        blocks = item["content"] if isinstance(item["content"], list) else []
        return [_extract_text(block["content"]) for block in blocks if block["type"] == "tool_result"]

    def format_stream(self, step, body):
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
        message = {"id": _generate_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
        if step["type"] == "text":
            initial_block, delta = step | {"text": ""}, {"type": "text_delta", "text": step["text"]}
        else:
            initial_block = step | {"id": _generate_id("toolu"), "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
        stop_delta = {"stop_reason": "end_turn" if step["type"] == "text" else "tool_use"}
        return _format_named_events(
            [
                ("message_start", {"message": message | {"content": [], "usage": usage}}),
                ("content_block_start", {"index": 0, "content_block": initial_block}),
                ("content_block_delta", {"index": 0, "delta": delta}),
                ("content_block_stop", {"index": 0}),
                ("message_delta", {"delta": stop_delta, "usage": {"output_tokens": OUTPUT_TOKENS}}),
                ("message_stop", {}),
            ]
        )


class OpenAiResponsesApi:
    """OpenAI's Responses API, used by Codex. Its default model calls tools from a script passed to `exec`."""

    path, conversation_key = "/responses", "input"

    def list_tools(self, body):
        declarations = [tool for container in (body, *body["input"]) for tool in container.get("tools", [])]
        return [
            tool.get("name", tool["type"]) for group in declarations for tool in group.get("tools", [group])
        ]

    def is_reply(self, item):
        return item.get("role") == "assistant" or item.get("type", "").endswith("_call")

    def extract_tool_results(self, item):
        return [_extract_text(item["output"])] if item.get("type", "").endswith("_call_output") else []

    def format_stream(self, step, body):
        if step["type"] == "text":
            content = [{"type": "output_text", "text": step["text"]}]
            item = {"type": "message", "role": "assistant", "id": _generate_id("msg"), "content": content}
        elif "exec" in self.list_tools(body):
            script = f"text(await tools.{step['name']}({json.dumps(step['input'])}))"
            item = {
                "type": "custom_tool_call",
                "call_id": _generate_id("call"),
                "name": "exec",
                "input": script,
            }
        else:
            item = {"type": "function_call", "call_id": _generate_id("call"), "name": step["name"]}
            item["arguments"] = json.dumps(step["input"])
        usage = {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": _CACHED_TOKENS},
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        response = {"id": _generate_id("resp")}
        return _format_named_events(
            [
                ("response.created", {"response": response}),
                ("response.output_item.done", {"item": item}),
                ("response.completed", {"response": response | {"usage": usage}}),
            ]
        )


class OpenAiChatApi:
    """OpenAI's Chat Completions API, used by opencode for a custom provider."""

    path, conversation_key = "/chat/completions", "messages"

    def list_tools(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", [])]

    def is_reply(self, item):
        return item["role"] == "assistant"

    def extract_tool_results(self, item):
        return [_extract_text(item["content"])] if item["role"] == "tool" else []

    def format_stream(self, step, body):
        if step["type"] == "text":
            delta, finish_reason = {"content": step["text"]}, "stop"
        else:
            function = {"name": step["name"], "arguments": json.dumps(step["input"])}
            call = {"index": 0, "id": _generate_id("call"), "type": "function", "function": function}
            delta, finish_reason = {"tool_calls": [call]}, "tool_calls"
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": _CACHED_TOKENS},
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        chunk = {
            "id": _generate_id("chat"),
            "created": 1,
            "model": body["model"],
            "object": "chat.completion.chunk",
        }
        chunks = [
            chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]},
            chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage},
        ]
        return _format_unnamed_events(chunks) + "data: [DONE]\n\n"


class GeminiContentsApi:
    """Google's generateContent API, used by Gemini CLI."""

    # This path suffix matches both generateContent and streamGenerateContent.
    path, conversation_key = "enerateContent", "contents"

    def list_tools(self, body):
        groups = body.get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    def is_reply(self, item):
        return item["role"] == "model"

    def extract_tool_results(self, item):
        responses = [part["functionResponse"] for part in item["parts"] if "functionResponse" in part]
        return ["\n".join(map(str, response["response"].values())) for response in responses]

    def format_stream(self, step, body):
        if step["type"] == "text":
            part = {"text": step["text"]}
        else:
            part = {"functionCall": {"name": step["name"], "args": step["input"]}}
        usage = {
            "promptTokenCount": INPUT_TOKENS,
            "cachedContentTokenCount": _CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return _format_unnamed_events([{"candidates": [candidate], "usageMetadata": usage}])


MODEL_APIS = (AnthropicMessagesApi(), OpenAiResponsesApi(), OpenAiChatApi(), GeminiContentsApi())
