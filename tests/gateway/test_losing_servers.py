"""A server that dies or yields: unseen before the first byte, and resumed or reported after it."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ALICE, require_root, wait_until
from harness.borrower import Borrower, JobFolder
from harness.gateway import (
    Gateway,
    entry,
    events,
    serve,
    server_words,
    text_of,
    wait_for_events,
    words,
)
from harness.ports import free_port


def pair(machine, **settings):
    gateway = serve(machine, entry(machine, gpus=0, min_replicas=2, **settings))
    gateway.wait_for("ready", 2)
    return gateway


@pytest.mark.parametrize("replicas", [1, 2])
def test_before_the_first_byte_the_client_sees_nothing(machine, replicas):
    gateway = serve(machine, entry(machine, gpus=0, min_replicas=replicas))
    gateway.wait_for("ready", replicas)
    reply = gateway.post(script={"die_at": 0})
    first, second = wait_for_events(machine, "request", 2)
    assert first["pid"] != second["pid"] == reply.json()["pid"]
    assert reply.worker.endswith(f":{second['port']}")


def test_a_head_with_no_body_is_not_yet_the_first_byte(machine):
    gateway = pair(machine)
    reply = gateway.post(script={"raw": ["data: 1\n\n"]})
    first = wait_for_events(machine, "request")[0]
    machine.execute("kill", "-KILL", first["pid"])
    wait_for_events(machine, "request", 2)
    (machine.work / "piece-0").touch()
    assert list(reply.events()) == [1]


def test_a_request_that_kills_its_servers_gets_three(machine):
    gateway = serve(machine, entry(machine, gpus=0, min_replicas=5))
    gateway.wait_for("ready", 5)
    assert gateway.post(script={"die_always": True}).error()[:2] == (502, "server_lost")
    assert len(events(machine, "request")) == 3


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
def test_a_stream_goes_on_from_the_same_place(machine, path, replicas):
    gateway = serve(machine, entry(machine, gpus=0, min_replicas=replicas, resume=True))
    gateway.wait_for("ready", replicas)
    script = {"die_at": [3, 7][:replicas], "space": ' "\\\né😀'}
    stream = list(gateway.stream(count=10, path=path, prompt="", script=script).events())
    assert text_of(stream) == words(10, script["space"])
    *chunks, last, done = stream
    assert (last["usage"], done) == (
        {"prompt_tokens": 7, "completion_tokens": 10, "total_tokens": 17},
        "[DONE]",
    )
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1
    assert json.dumps(stream).count('"role"') == ("chat" in path)
    limits = [event["request"]["max_tokens"] for event in events(machine, "request")]
    assert limits == [10, 7, 3][: replicas + 1]
    assert gateway.metrics().value("gateway_resumes_total") == replicas


def test_a_stream_that_ends_cleanly_but_unfinished_is_resumed_too(machine):
    stream = list(pair(machine, resume=True).stream(script={"cut_at": 2}).events())
    assert (text_of(stream), stream[-1]) == (words(5), "[DONE]")


def test_a_stream_that_has_reached_its_limit_is_only_finished(machine):
    stream = list(pair(machine, resume=True).stream(script={"die_at": [5]}).events())
    assert (text_of(stream), stream[-2]["choices"][0]["finish_reason"]) == (words(5), "length")
    assert (stream[-1], len(events(machine, "request"))) == ("[DONE]", 1)


TOOLS = [{"type": "function", "function": {"name": "f"}}]


@pytest.mark.parametrize(
    ("more", "script", "reason"),
    [
        ({"tools": TOOLS}, {}, "may call tools"),
        ({"response_format": {"type": "json_object"}}, {}, "constrained"),
        ({"grammar": "root ::= 'a'"}, {}, "constrained"),
        ({"n": 2}, {}, "several choices"),
        ({}, {"delta": {"reasoning_content": "hm"}}, "more than text"),
        ({"messages": [{"role": "assistant", "content": "So"}]}, {}, "not of a form"),
    ],
)
def test_what_cannot_be_resumed_ends_in_an_error_event(machine, more, script, reason):
    reply = pair(machine, resume=True).stream(script={"die_at": [3]} | script, **more)
    *chunks, last = reply.events()
    assert text_of(chunks).endswith("w2 ")
    assert (last["error"]["code"], reason in last["error"]["message"]) == ("server_lost", True)
    assert len(events(machine, "request")) == 1


def test_a_stream_with_tools_that_has_said_nothing_starts_again(machine):
    reply = pair(machine, resume=True).stream(script={"die_at": [0]}, tools=TOOLS)
    assert text_of(list(reply.events())) == words(5)


@pytest.mark.parametrize("script", [{"die_at": [2]}, {"cut_at": 2}])
def test_without_resume_a_cut_is_never_quiet(machine, script):
    gateway = pair(machine)
    *chunks, last = gateway.stream(script=script).events()
    assert (text_of(chunks), last["error"]["code"]) == (words(2), "server_lost")
    assert gateway.metrics().values("gateway_errors_total", "reason") == {"server_lost": 1}


def test_other_kinds_of_answer_show_their_cut_in_their_own_way(machine):
    gateway = pair(machine, resume=True)
    start = 'event: message_start\ndata: {"type": "message_start"}\n\n'
    (machine.work / "piece-0").touch()
    named = gateway.post(path="/v1/messages", script={"raw": [start, None]})
    assert named.response.read(len(start)) == start.encode()
    audio = gateway.post(
        path="/v1/audio/speech", script={"raw": ["RIFF", None], "type": "audio/wav"}
    )
    assert audio.response.read(4) == b"RIFF"
    (machine.work / "piece-1").touch()
    assert named.body.startswith(b'event: error\ndata: {"type":"error","error":{')
    with pytest.raises(http.client.IncompleteRead):
        audio.response.read()


def test_a_replica_yields_to_a_job_and_its_stream_goes_on_elsewhere(machine):
    machine.sim.add_gpus(2)
    gateway = serve(machine, entry(machine, borrow=True, resume=True))
    stream = gateway.stream(script={"gate": "go", "gate_at": 2}).events()
    begun = [next(stream) for _ in range(3)]
    assert machine.status()["gpus"][0]["state"] == "borrowed"
    machine.spawn("run", "--gpu", 0, "sh", "-c", "touch go; exec sleep infinity")
    assert text_of([*begun, *stream]) == words(5)
    assert [start["gpus"] for start in events(machine, "start")] == ["0", "1"]
    assert "has failed" not in gateway.process.stderr


def test_a_borrower_is_out_of_the_table_when_it_is_signalled(machine):
    """Its server goes on serving after SIGTERM, so only the notice can keep requests from it."""
    require_root()
    machine.sim.add_gpus(1)
    model = machine.root.name

    def command(*flags):
        return ("gpu-load", *server_words(machine), "--model", model, "--port", free_port(), *flags)

    jobs = JobFolder(machine)
    flags = ("--yield-to", "slurm", "--grace", "1s")
    borrower = Borrower(machine, *flags, service=command("--linger", "--tag", "lent"), uid=ALICE)
    gateway = Gateway(machine, "--trust", ALICE, uid=ALICE)
    gateway.wait_for("ready", 1, model)
    machine.start(*command(), uid=ALICE)
    gateway.wait_for("ready", 2, model)
    done = threading.Event()

    def ask():
        while not done.is_set():
            has_been_signalled = bool(events(machine, "sigterm"))
            tag = gateway.post(model).json()["tag"]
            assert not (has_been_signalled and tag == "lent")

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            wait_until(lambda: any(event["tag"] for event in events(machine, "request")))
            jobs.begin()
            borrower.wait_for("released")
        finally:
            done.set()
        for asker in askers:
            asker.result()


def test_the_error_of_a_server_that_has_yielded_is_a_loss(machine):
    machine.sim.add_gpus(2)
    gateway = serve(machine, entry(machine, flags="--fail-at-sigterm", borrow=True, resume=True))
    stream = gateway.stream(script={"gate": "go", "gate_at": 2}).events()
    begun = [next(stream) for _ in range(3)]
    plain = gateway.post(script={"gate": "go"})
    wait_for_events(machine, "request", 2)
    machine.spawn("run", "--gpu", 0, "sh", "-c", "touch go; exec sleep infinity")
    assert text_of([*begun, *stream]) == words(5)
    assert plain.status == 200


def test_a_stream_that_ends_before_its_first_event_is_asked_for_again(machine):
    gateway = serve(machine, entry(machine, gpus=0))
    assert text_of(list(gateway.stream(script={"empty": True}).events())) == words(5)
