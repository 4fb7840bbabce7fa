// The page of the web shop. It draws what the server's /state says, and runs ahead of that only for taps and streams.

const [transcript, problem, panels, actions, cart, checkout, orders, form, message, send, stop] =
  ["transcript", "problem", "panels", "actions", "cart", "checkout", "orders", "form", "message", "send", "stop"]
    .map(id => document.getElementById(id));

const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;

const OFFLINE = "The shop could not be reached. Please check your connection.";

let state; // the latest answer of /state
let isStreaming = false;
let isCartAhead = false; // it shows taps that /state has yet to confirm
let drawnActions, draft, lastClicked;

// Drawing. All text reaches the page as textContent, so HTML from a model or a tool is shown and never run.
// A button that stays is never drawn anew, which would lose its focus and any tap that has begun on it.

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

function addCard(parent, product) {
  const card = add(parent, "div", "card");
  add(card, "b", "", product.name);
  add(card, "small", "", product.description);
  add(card, "span", "", dollars(product.price));
  addButton(card, "Add", () => changeCart(product, { change: 1 }), `Add ${product.name}`);
}

function addEntry({ kind, text, ok, summary, items = [], products = [] }) {
  if (kind !== "result") return add(transcript, "p", kind, text);
  const result = add(transcript, "div", ok ? "result" : "result failed");
  add(result, "div", "raw", text);
  add(result, "p", "", summary);
  items.forEach(item => addItem(result, item));
  const cards = add(result, "div", "cards");
  products.forEach(product => addCard(cards, product));
  return result;
}

function addStreamed(entry) {
  if (entry.kind === "assistant") {
    draft ??= addEntry({ kind: "assistant" });
    draft.append(entry.text);
    return;
  }
  if (entry.kind !== "correction") addEntry(entry);
  else if (entry.text) draft.textContent = entry.text;
  else draft.remove();
  draft = null;
}

function drawTranscript() {
  const drawn = [...transcript.children];
  state.transcript.forEach((entry, place) => {
    const element = drawn[place];
    const text = (element?.querySelector(".raw") ?? element)?.textContent;
    if (element?.classList.contains(entry.kind) && text === entry.text) return;
    const fresh = addEntry(entry);
    element?.replaceWith(fresh);
  });
  drawn.slice(state.transcript.length).forEach(element => element.remove());
}

function drawApproval({ quote, waiting }, secondsToRead) {
  const box = add(actions, "div", "approval");
  add(box, "b", "", quote.items.length ? "Place this order?" : "There is nothing to order.");
  quote.warnings.forEach(warning => add(box, "p", "notice", warning));
  quote.items.forEach(item => addItem(box, item));
  if (!waiting[0].ask) add(box, "small", "", "Deny stops the order, but your cart will still hold these items.");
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

function addCartRow(list, item) {
  const row = addItem(list, item);
  row.dataset.name = item.name;
  addButton(row, "−", () => changeCart(item, { change: -1 }), `Remove one ${item.name}`);
  addButton(row, "+", () => changeCart(item, { change: 1 }), `Add one more ${item.name}`);
  addButton(row, "✕", () => changeCart(item, { quantity: 0 }), `Remove ${item.name}`);
  return row;
}

function drawCart({ cart: { items, total }, quote }) {
  const [summary, list] = cart.children;
  const count = items.reduce((sum, item) => sum + item.quantity, 0);
  const title = quote && quote.total !== total ? "Cart so far" : "Cart";
  const contents = `${title}: ${count} ${count === 1 ? "item" : "items"}, ${dollars(total)}`;
  setText(summary, count ? contents : "Your cart is empty.");
  const rows = new Map([...list.children].map(row => [row.dataset.name, row]));
  for (const item of items) {
    const [text, sum] = (rows.get(item.name) ?? addCartRow(list, item)).children;
    setText(text, `${item.quantity} × ${item.name}`);
    setText(sum, dollars(item.quantity * item.price));
    rows.delete(item.name);
  }
  rows.forEach(row => row.remove());
}

// A screen reader reads out a text that is set again, even if it is the same.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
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

function draw() {
  const focused = document.activeElement;
  const wasInCart = cart.contains(focused);
  drawCart(state);
  drawOrders(state.orders);
  drawActions();
  const isBusy = state.status === "busy";
  send.hidden = isBusy;
  stop.hidden = !isBusy;
  send.disabled = checkout.disabled = isBusy || isStreaming;
  checkout.hidden = Boolean(state.quote) || !state.cart.items.length;
  actions.disabled = send.disabled || isCartAhead;
  if (focused.isConnected && !focused.matches("[hidden], :disabled")) return;
  // The focused button has gone. On a touch screen, focus in the message box would bring up the keyboard.
  const next = wasInCart || matchMedia("(pointer: coarse)").matches ? cart.firstElementChild : message;
  next.focus({ preventScroll: true });
}

// Scrolling. The page follows the end of the chat, until the reader scrolls up from it or goes to a product's button.

let isFollowing = true, lastY = 0;

function scrollToEnd() {
  scrollTo(0, document.body.scrollHeight);
  [isFollowing, lastY] = [true, scrollY];
}

// The style sheet gives these buttons margins that keep them clear of the header and the footer.
function revealFocus() {
  transcript.querySelector("button:focus-visible")?.scrollIntoView({ block: "nearest" });
  lastY = scrollY;
}

onscroll = () => {
  const isAtEnd = document.body.scrollHeight - scrollY - innerHeight < 5;
  if (isAtEnd && scrollY > lastY) isFollowing = true;
  if (!isAtEnd && scrollY < lastY) isFollowing = false;
  lastY = scrollY;
};
for (const type of ["pointerdown", "focusin"]) {
  transcript.addEventListener(type, ({ target }) => {
    if (target.matches("button")) isFollowing = false;
  });
}
transcript.addEventListener("focusin", revealFocus);
new ResizeObserver(() => isFollowing && scrollToEnd()).observe(document.body);
new ResizeObserver(([{ target: footer }]) => {
  transcript.style.setProperty("--footer-height", `${footer.offsetHeight}px`);
  revealFocus();
}).observe(document.querySelector("footer"));
// On a small screen, the total and the buttons cover the end of a long order.
const hintAtScrolling = new ResizeObserver(() => {
  actions.classList.toggle("clipped", actions.offsetHeight > panels.clientHeight);
});
[panels, actions].forEach(element => hintAtScrolling.observe(element));
cart.ontoggle = orders.ontoggle = ({ target }) => target.open && target.scrollIntoView({ block: "nearest" });

// Talking to the server. The message of every error thrown here is meant for the shopper.

let poll, latestRefresh = 0;
let unsavedTaps = 0, tapsSaved = Promise.resolve();

async function request(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(offline);
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : "Something went wrong. Please reload the page.");
}

function offline() {
  throw new Error(OFFLINE);
}

function report(error) {
  problem.textContent = error.message;
}

async function refresh({ isRetry = false } = {}) {
  clearTimeout(poll);
  const number = ++latestRefresh;
  let answer;
  try {
    answer = await (await request("state")).json().catch(offline);
  } catch (error) {
    if (number !== latestRefresh) return;
    problem.textContent ||= error.message;
    poll = setTimeout(refresh, 2000, { isRetry: true });
    return;
  }
  if (number !== latestRefresh || unsavedTaps) return; // It is out of date, and a newer one follows.
  if (isRetry && problem.textContent === OFFLINE) problem.textContent = "";
  state = answer;
  isCartAhead = false;
  if (isStreaming) state.status = "busy";
  else if (state.status === "busy") poll = setTimeout(refresh, 1000);
  draw();
  if (!isStreaming) drawTranscript(); // A stream is ahead of what has been saved.
}

// A tap shows at once, and the server gets the taps one by one. It adds a change to whatever the cart holds by then.
function changeCart({ name, price }, tap) {
  const held = state.cart.items.find(item => item.name === name)?.quantity ?? 0;
  const others = state.cart.items.filter(item => item.name !== name);
  const items = [...others, { name, price, quantity: tap.quantity ?? held + tap.change }].filter(item => item.quantity);
  state.cart = { items, total: items.reduce((sum, item) => sum + item.quantity * item.price, 0) };
  if (!unsavedTaps) problem.textContent = "";
  isCartAhead = true;
  unsavedTaps++;
  draw();
  tapsSaved = tapsSaved.then(async () => {
    try {
      await request("cart", { product: name, ...tap });
    } catch (error) {
      problem.textContent = `Check “${name}” in your cart. ${error.message}`;
    }
    if (--unsavedTaps === 0) refresh();
  });
}

async function runTurn(path, body) {
  problem.textContent = "";
  isStreaming = true;
  draw();
  try {
    await tapsSaved; // "Check out" means the cart that the shopper sees.
    const response = await request(path, body);
    state.status = "busy";
    draw();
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
      const entries = lines.map(line => JSON.parse(line));
      entries.forEach(addStreamed);
      if (entries.some(entry => entry.ok)) refresh(); // The call may have changed the cart.
    }
  } catch (error) {
    report(error);
  }
  isStreaming = false;
  draft = null;
  await refresh();
}

form.onsubmit = event => {
  event.preventDefault();
  runTurn("send", { message: message.value });
};
checkout.onclick = event => event.detail > 1 || runTurn("checkout", {});
// Stop takes the place of Send, so a double click on Send must not count.
stop.onclick = event => event.detail > 1 || request("stop", {}).catch(report);
addEventListener("beforeunload", event => unsavedTaps && event.preventDefault());
refresh();
