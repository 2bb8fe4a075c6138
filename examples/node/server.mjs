// Streams words, and charges a token for each through Weirlock's API. In this folder:
//
//   export WEIRLOCK_API_TOKEN=$(openssl rand -hex 16)
//   weirlock serve --api &
//   node server.mjs &
//   curl -i 'localhost:3000/?words=40' -H 'X-User: ann'
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const { PORT = 3000, WEIRLOCK_URL = "http://127.0.0.1:9100", WEIRLOCK_API_TOKEN } = process.env;
const MAX_WORDS = 500;

async function weirlock(call, fields) {
  const response = await fetch(`${WEIRLOCK_URL}/v1/${call}`, {
    method: "POST",
    headers: { authorization: `Bearer ${WEIRLOCK_API_TOKEN}` },
    body: JSON.stringify(fields),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

/** A settlement counts once, so it is safe to send until it arrives. */
async function settle(id, total) {
  for (let tries = 0; tries < 8; tries++) {
    try {
      return await weirlock("settle", { id, total });
    } catch {
      await sleep(250 * 2 ** tries);
    }
  }
  console.error(`${total} tokens are not charged yet, under the hold ${id}`);
}

async function answer(request, response) {
  // A real service takes the user and their plan from its own authentication.
  const user = request.headers["x-user"];
  if (!user) return response.writeHead(401).end();

  const order = { meter: "tokens", subject: `user:${user}`, tier: "free", cost: MAX_WORDS };
  const hold = await weirlock("hold", order);
  response.writeHead(hold.status, hold.headers);
  if (!hold.allowed) return response.end("You have used up your tokens.\n");

  const wanted = Number(new URL(request.url, "http://host").searchParams.get("words"));
  let sent = 0;
  try {
    for (; sent < Math.min(wanted, MAX_WORDS) && !response.destroyed; sent++) {
      response.write("word ");
      await sleep(10);
    }
  } finally {
    await settle(hold.id, sent);
    response.end();
  }
}

createServer((request, response) =>
  answer(request, response).catch((error) => {
    console.error(error);
    if (!response.headersSent) response.writeHead(503);
    response.end();
  }),
).listen(PORT, "127.0.0.1", () => console.log(`Listening on port ${PORT}`));
