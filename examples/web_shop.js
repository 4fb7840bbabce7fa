// The page of the web shop. It keeps nothing of its own: it draws what the server's /state says.

const [transcript, problem, panels, actions, cart, orders, form, message, send, stop] =
  ["transcript", "problem", "panels", "actions", "cart", "orders", "form", "message", "send", "stop"]
    .map(id => document.getElementById(id));

const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;

let state; // the latest answer of /state
let isStreaming = false;
let drawnActions, poll, lastClicked;

// Drawing. All text reaches the page as textContent, so HTML from a model or a tool is shown and never run.

function add(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

function addButton(parent, label, action, ariaLabel = label) {
  // A click may move another button under the pointer. The second half of a double click is not meant for that one.
  const onclick = event => (event.detail > 1 && lastClicked !== ariaLabel) || action(event);
  return Object.assign(add(parent, "button", "", label), { onclick, ariaLabel });
}

addEventListener("click", event => event.detail > 1 || (lastClicked = event.target.ariaLabel));

function addRow(parent, text, sum, className = "") {
  const row = add(parent, "div", `row ${className}`);
  add(row, "span", "", text);
  add(row, "span", "sum", dollars(sum));
  return row;
}

function addItem(parent, { name, quantity, price }) {
  return addRow(parent, `${quantity} × ${name}`, quantity * price);
}

function addCard(parent, { name, price, description }) {
  const card = add(parent, "div", "card");
  add(card, "b", "", name);
  add(card, "small", "", description);
  const row = add(card, "div", "row");
  add(row, "span", "", dollars(price));
  addButton(row, "Add", () => changeCart(name, 1), `Add ${name}`);
}

function addEntry({ kind, text, ok, summary, items = [], products = [] }) {
  const last = transcript.lastElementChild;
  if (kind === "assistant" && last?.className === kind) return last.append(text);
  if (kind !== "result") return add(transcript, "p", kind, text);
  const result = add(transcript, "div", ok ? "result" : "result failed");
  add(result, "div", "raw", text);
  add(result, "p", "", summary);
  items.forEach(item => addItem(result, item));
  const cards = add(result, "div", "cards");
  products.forEach(product => addCard(cards, product));
}

function drawApproval({ quote, waiting }, secondsToRead) {
  const box = add(actions, "div", "approval");
  add(box, "b", "", quote.items.length ? "Place this order?" : "There is nothing to order.");
  quote.warnings.forEach(warning => add(box, "p", "notice", warning));
  quote.items.forEach(item => addItem(box, item));
  if (waiting.some(call => !call.ask)) add(box, "small", "", "Deny stops only the order, not changes to your cart.");
  waiting.forEach(call => add(box, "p", "call", call.text));
  const decision = add(box, "div", "decision");
  if (quote.items.length > 1) add(decision, "small", "hint", `Scroll to see all ${quote.items.length}`);
  addRow(decision, "Total", quote.total, "total");
  const buttons = add(decision, "div", "row");
  // The quote goes back with the decision, so the server can refuse if it is no longer what would be ordered.
  const decide = approved => runTurn("resume", { decisions: { [quote.call_id]: approved }, quote });
  const approve = addButton(buttons, "Approve", event => event.detail > 1 || decide(true));
  const deny = addButton(buttons, "Deny", () => decide(false));
  approve.className = "primary";
  panels.scrollTop = 0;
  // A second click, meant for whatever was here before, must not decide on this order.
  approve.disabled = deny.disabled = true;
  setTimeout(() => {
    approve.disabled = !quote.items.length;
    deny.disabled = false;
  }, secondsToRead * 1000);
}

function drawActions() {
  const wanted = JSON.stringify([state.status, state.quote]);
  if (wanted === drawnActions) return;
  const replacesAnother = actions.querySelector(".approval") || problem.textContent;
  drawnActions = wanted;
  actions.replaceChildren();
  if (state.status === "busy") add(actions, "p", "", "The assistant is working…");
  else if (state.quote) drawApproval(state, replacesAnother ? 3 : 1);
  else if (state.status === "interrupted") {
    addButton(add(actions, "div", "row"), "Continue", () => runTurn("resume", { decisions: {} }));
  }
}

function drawCart({ cart: { items, total }, quote }) {
  const [summary, list] = cart.children;
  const count = items.reduce((sum, item) => sum + item.quantity, 0);
  const title = quote && quote.total !== total ? "Cart so far" : "Cart";
  const contents = `${title}: ${count} ${count === 1 ? "item" : "items"}, ${dollars(total)}`;
  summary.textContent = count ? contents : "Your cart is empty.";
  list.replaceChildren();
  for (const item of items) {
    const row = addItem(list, item);
    addButton(row, "−", () => changeCart(item.name, -1), `Remove one ${item.name}`);
    addButton(row, "+", () => changeCart(item.name, 1), `Add one more ${item.name}`);
    addButton(row, "✕", () => changeCart(item.name, -item.quantity), `Remove ${item.name}`);
  }
}

function drawOrders(placed = []) {
  const list = orders.lastElementChild;
  orders.hidden = !placed.length;
  list.replaceChildren();
  for (const { number, total, items } of placed) {
    addRow(list, `Order ${number}`, total);
    add(list, "small", "", items.map(item => `${item.quantity} × ${item.name}`).join(", "));
  }
}

function drawControls() {
  const isBusy = state.status === "busy";
  send.hidden = isBusy;
  stop.hidden = !isBusy;
  send.disabled = actions.disabled = isBusy;
  drawActions();
}

// Scrolling. The page follows the end of the chat, until the reader scrolls up from it.

let isFollowing = true, lastY = 0;

function scrollToEnd() {
  scrollTo(0, document.body.scrollHeight);
  [isFollowing, lastY] = [true, scrollY];
}

onscroll = () => {
  const isAtEnd = document.body.scrollHeight - scrollY - innerHeight < 5;
  [isFollowing, lastY] = [isAtEnd || (isFollowing && scrollY >= lastY), scrollY];
};
new ResizeObserver(() => isFollowing && scrollToEnd()).observe(document.body);
// On a small screen, the total and the buttons cover the end of a long order.
const hintAtScrolling = new ResizeObserver(() => {
  actions.classList.toggle("clipped", actions.offsetHeight > panels.clientHeight);
});
[panels, actions].forEach(element => hintAtScrolling.observe(element));
cart.ontoggle = orders.ontoggle = ({ target }) => target.open && target.scrollIntoView({ block: "nearest" });

// Talking to the server. The message of every error thrown here is meant for the shopper.

async function request(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(offline);
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : "Something went wrong. Please reload the page.");
}

function offline() {
  throw new Error("The shop could not be reached. Please check your connection.");
}

function report(error) {
  problem.textContent = error.message;
}

async function refresh({ isRetry = false } = {}) {
  clearTimeout(poll);
  try {
    state = await (await request("state")).json().catch(offline);
  } catch (error) {
    report(error);
    poll = setTimeout(refresh, 2000, { isRetry: true });
    return;
  }
  if (isRetry) problem.textContent = "";
  drawCart(state);
  drawOrders(state.orders);
  if (isStreaming) return; // The stream is ahead of what has been saved.
  drawControls();
  transcript.replaceChildren();
  state.transcript.forEach(addEntry);
  if (state.status === "busy") poll = setTimeout(refresh, 1000);
}

// The server gets the quantity wanted and the one seen, so a click counts once and can't undo another tab's change.
async function changeCart(product, change) {
  const seen = state.cart.items.find(item => item.name === product)?.quantity ?? 0;
  problem.textContent = "";
  await request("cart", { product, quantity: seen + change, seen }).catch(report);
  await refresh();
}

async function runTurn(path, body) {
  isStreaming = send.disabled = actions.disabled = true;
  try {
    const response = await request(path, body);
    problem.textContent = "";
    state.status = "busy";
    drawControls();
    if (body.message) {
      addEntry({ kind: "user", text: body.message });
      if (message.value === body.message) form.reset();
    }
    scrollToEnd();
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let partLine = "";
    for (let chunk; !(chunk = await reader.read().catch(offline)).done; ) {
      const lines = (partLine + chunk.value).split("\n");
      partLine = lines.pop();
      lines.forEach(line => addEntry(JSON.parse(line)));
    }
  } catch (error) {
    report(error);
  }
  isStreaming = false;
  await refresh();
}

form.onsubmit = event => {
  event.preventDefault();
  runTurn("send", { message: message.value });
};
// Stop takes the place of Send, so a double click on Send must not count.
stop.onclick = event => event.detail > 1 || request("stop", {}).catch(report);
refresh();
