// The class behind `useChat`, without React. Each line of input is [action, argument], and is answered by a line
// with the chat's state once the client has nothing more to send.
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";

class Chat extends AbstractChat {}

const state = {
  status: "ready",
  error: undefined,
  messages: [],
  pushMessage: (message) => state.messages.push(structuredClone(message)),
  popMessage: () => state.messages.pop(),
  replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
  snapshot: (value) => structuredClone(value),
};
const asked = [];
let toolAnswer = { output: "Europe/Oslo" };

const sendAutomaticallyWhen = (chat) =>
  lastAssistantMessageIsCompleteWithToolCalls(chat) || lastAssistantMessageIsCompleteWithApprovalResponses(chat);

const chat = new Chat({
  state,
  transport: new DefaultChatTransport({ api: process.argv[2] }),
  sendAutomaticallyWhen,
  onToolCall({ toolCall }) {
    asked.push(toolCall.toolName);
    if (toolAnswer) chat.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, ...toolAnswer });
  },
});

async function until(condition) {
  while (!condition()) await pause(5);
}

const isIdle = () => state.status === "error" || (state.status === "ready" && !sendAutomaticallyWhen(state));

const actions = {
  send: (message) => chat.sendMessage(message),
  regenerate: (options) => chat.regenerate(options),
  decide: (decision) => chat.addToolApprovalResponse(decision),
  addToolOutput: (output) => chat.addToolOutput(output),
  answerToolsWith: (answer) => (toolAnswer = answer),
  setMessages: (messages) => (chat.messages = messages),
  async sendMessages(messages) {
    chat.messages = messages;
    await chat.sendMessage();
  },
  async sendAndStop({ text, stopAt }) {
    chat.sendMessage({ text });
    await until(() => JSON.stringify(state.messages).includes(stopAt));
    await chat.stop();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, argument] = JSON.parse(line);
  await actions[action](argument);
  await until(isIdle);
  console.log(JSON.stringify({ error: state.error?.message ?? null, messages: state.messages, asked }));
}
