// Requests to this tab's part of the server, strictly one at a time.

export class Disconnected extends Error {}

const GONE = "The playground has stopped. Run `netling playground` again, then connect.";
let socket = null;
let queue = Promise.resolve();

export const isConnected = () => socket?.readyState === WebSocket.OPEN;

/** `onLost` hears why, unless the page hung up itself. */
export function connect(onLost) {
  const opening = (socket = new WebSocket(`ws://${location.host}/tab`));
  opening.addEventListener("close", (event) => socket === opening && onLost(event.reason || GONE));
  return new Promise((resolve, reject) => {
    opening.onopen = resolve;
    opening.onclose = () => reject(new Disconnected());
  });
}

export function hangUp() {
  socket.close();
  socket = null;
}

function exchange(request) {
  return new Promise((resolve, reject) => {
    if (!isConnected()) throw new Disconnected();
    socket.onclose = () => reject(new Disconnected());
    socket.onmessage = (event) => {
      const reply = JSON.parse(event.data);
      if (reply.error) reject(new Error(reply.error));
      else resolve(reply);
    };
    socket.send(JSON.stringify(request));
  });
}

/** `details` may be a function, which is called only when the request's turn has come. */
export function ask(name, details = {}) {
  const reply = queue.then(() => exchange({ do: name, ...(details.call?.() ?? details) }));
  queue = reply.catch(() => {});
  return reply;
}
