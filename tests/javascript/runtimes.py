"""Node and a browser's tab, which run the same scripts against the installed package.

A script is the body of an async function. It has `contrada` and its keyword arguments, and what it
assigns without a declaration stays for the next.
"""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.processes import Running

_PRELUDE = """
globalThis.clients = [];
globalThis.connect = async (...all) => clients[clients.push(await contrada.connect(...all)) - 1];
globalThis.failure = (promise) => promise.then(() => null, (error) => [error.name, error.message]);
globalThis.take = async (subscription, count) => {
  const events = [];
  while (events.length < count) events.push(await subscription.get({ timeout: 20000 }));
  return events;
};
"""
_EVALUATE = """async (script, given) => {
  try {
    const run = new (async () => {}).constructor(...Object.keys(given), script);
    return JSON.stringify({ value: (await run(...Object.values(given))) ?? null });
  } catch (error) {
    return JSON.stringify({ error: String(error.stack) });
  }
}"""
_NODE = f"""
import {{ createInterface }} from "node:readline";
globalThis.contrada = await import("contrada");
for await (const line of createInterface(process.stdin)) {{
  console.log(await ({_EVALUATE})(...JSON.parse(line)));
}}"""


class Runtime:
    def __init__(self, evaluate):
        self._evaluate = evaluate
        self(_PRELUDE)

    def __call__(self, script, **given):
        outcome = json.loads(self._evaluate(script, given))
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    def close_clients(self):
        self("for (const each of clients.splice(0)) await each.close({ timeout: 0 })")


@contextmanager
def in_node(application):
    def evaluate(*question):
        print(json.dumps(question), file=node.process.stdin, flush=True)
        line = node.process.stdout.readline()
        assert line, node.messages
        return line

    (script := application / "evaluate.js").write_text(_NODE)
    with Running(script, command=["node"]) as node:
        yield Runtime(evaluate)
        # With its clients closed, nothing may keep it running.
        node.process.stdin.close()
        assert (node.finish(), node.messages) == (0, [])


def in_browser(browser, origin):
    browser.get(origin)
    load = "import('/node_modules/contrada/dist/index.js').then(module => window.contrada = module)"
    browser.execute_script(f"return {load}.then(() => null)")
    return Runtime(partial(browser.execute_script, f"return ({_EVALUATE})(...arguments)"))


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """The origin of a site with these files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
