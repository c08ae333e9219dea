"""`vllm serve` on loopback, asked for one completion."""

import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from serving.checkpoints import Json

HOST, NEW_TOKENS = "127.0.0.1", 8


def _options(arguments: Json) -> list[str]:
    """From those of `vllm.LLM`."""
    options = []
    for name, value in arguments.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            options.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            options += [f"--{flag}", value if isinstance(value, str) else json.dumps(value)]
    return options


def _complete(port: int) -> Json:
    request = {"prompt": [5, 6, 7], "max_tokens": NEW_TOKENS, "ignore_eos": True}
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    body = json.dumps(request | {"return_token_ids": True})
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    text = reply.read().decode()
    if reply.status != http.HTTPStatus.OK:
        return {"failed": f"the server answered {reply.status}: {text}"}
    return {"served_tokens": len(json.loads(text)["choices"][0]["token_ids"])}


def serve(arguments: Json, environment: Mapping[str, str], log: Path) -> Json:
    with socket.create_server((HOST, 0)) as unused:
        port = unused.getsockname()[1]
    rest = {name: value for name, value in arguments.items() if name != "model"}
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", arguments["model"]]
    command += _options(rest | {"host": HOST, "port": port})
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            while "Application startup complete" not in log.read_text():
                if server.poll() is not None:
                    return {"failed": f"the server ended; see {log}"}
                time.sleep(0.5)
            return _complete(port) | {"served_by_mxjit": "mxjit runs" in log.read_text()}
        finally:
            server.terminate()
