"""The native functions that every program shares, above all the runner and the worker's loop.

A program is a list of 64-bit words. Each kernel call is its `CALL_FIELDS`, then its arguments.

To run a kernel on several threads, the runner posts one part in each worker's mailbox and runs part
0. It then takes back any part that no worker has claimed. So nothing waits for a worker that is
asleep, has no core or was lost in a fork. A thread that does wait yields its core.

A long part is cut into chunks. A thread that has run its own goes on with those of the others (work
stealing), so a laptop's fast cores do not wait for its slow ones.

A `ShardMap` is shared like a kernel, and each part calls the runner again for its shards. With more
threads than shards, a part has a team: a stretch of the pool, among which it shares its kernels.
A last few shards, which would leave most threads idle, are run afterwards in that way.
"""

from typing import Any

from llvmlite import ir

from netling.backends.cpu.codegen.builder import (
    BYTE,
    INT,
    KERNEL_TYPE,
    LONG,
    POINTER,
    DoWhile,
    long,
)
from netling.backends.cpu.codegen.runtime_builder import (
    CLAIMED,
    EMPTY,
    MAILBOX_FIELDS,
    MOST_THREADS,
    POSTED,
    SPINS_PER_YIELD,
    RuntimeBuilder,
)
from netling.backends.cpu.codegen.vectors import Vector, vector_type
from netling.backends.cpu.target import CpuTarget

CALL_FIELDS = ("function", "cycles", "then", "jump", "shards")
# The settings of a run. A call gets a thread for each 2**grain cycles. The runner adds up `cycles`.
RUN_FIELDS = ("length", "pool", "threads", "grain", "cycles", "start", "timings")
# What a `ShardMap` gets in place of its arguments. `team` is the number of threads for each part,
# the `shards` are numbered from `first`, and `taken` points to a counter for each part.
_MAP_FIELDS = ("call", "runner", "program", "settings", "team", "first", "shards", "taken")
_CHUNK_GRAIN, _MOST_CHUNKS = 16, 8  # a part has a chunk for each 2**grain cycles
_RUNNER_TYPE = ir.FunctionType(LONG, [POINTER, POINTER, POINTER])
PEAK_TURNS = 1_000_000
_IDLE_SPINS = 40 * SPINS_PER_YIELD  # spins after a program's end before a worker goes to sleep


def write_runner(module: Any, name: str, target: CpuTarget, timed: bool = False) -> None:
    """`run(program, table, settings)` returns the position at which it ended.

    If `timed`, the settings' `timings` may point to a word for each of the program's. At a call's
    position, the runner adds up the clock's ticks that it took, and at the next how often it ran.
    """
    builder = RuntimeBuilder(module, name, target, _RUNNER_TYPE)
    code = builder.code
    program, table, settings = builder.function.args
    length = builder.read(settings, RUN_FIELDS, "length")
    threads = builder.read(settings, RUN_FIELDS, "threads")
    grain = builder.read(settings, RUN_FIELDS, "grain")
    restore = builder.flush_denormals()
    calls = DoWhile(code, [builder.read(settings, RUN_FIELDS, "start"), long(0)])
    position, total = calls.values
    call = builder.moved(program, position, LONG)
    function = builder.read(call, CALL_FIELDS, "function", POINTER)
    arguments = builder.moved(call, len(CALL_FIELDS), LONG)
    cycles = builder.read(call, CALL_FIELDS, "cycles")
    parts = builder.minimum(code.lshr(cycles, grain), threads)
    shards = builder.read(call, CALL_FIELDS, "shards")
    is_map = builder.compare(shards, ">", 0)

    started = builder.ticks() if timed else None
    answer = builder.entry.alloca(INT)
    for is_for_many in builder.branches(code.or_(builder.compare(parts, ">", 1), is_map)):
        if is_for_many:
            _run_shared(builder, call, parts, is_map)
            code.store(INT(0), answer)  # a kernel that jumps is never shared
        else:
            alone = [arguments, table, long(0), long(1)]
            code.store(builder.call(function, KERNEL_TYPE, alone), answer)
    condition = builder.compare(code.load(answer), "!=", INT(0))
    if timed:
        timings = builder.read(settings, RUN_FIELDS, "timings")
        with code.if_then(builder.compare(timings, "!=", 0)):
            timings = builder.read(settings, RUN_FIELDS, "timings", POINTER)
            for field, amount in enumerate((code.sub(builder.ticks(), started), long(1))):
                word = builder.moved(timings, builder.add(position, field), LONG)
                code.store(code.add(code.load(word, typ=LONG), amount), word)

    # A branch lets the processor predict the next call; a select would make it wait.
    following = builder.entry.alloca(LONG)
    for jumps in builder.branches(condition):
        code.store(builder.read(call, CALL_FIELDS, "jump" if jumps else "then"), following)
    position = code.load(following)
    more = builder.compare(position, "<", length)
    end, total = calls.repeat_if(more, [position, code.add(total, cycles)])
    code.store(total, builder.word(settings, RUN_FIELDS, "cycles"))
    restore()
    code.ret(end)


def _run_shared(builder: RuntimeBuilder, call: Any, parts: Any, is_map: Any) -> None:
    """A `ShardMap` comes here even for one thread, since it needs a record made for it."""
    code, table = builder.code, builder.function.args[1]
    count = builder.entry.alloca(INT)
    code.store(INT(1), count)
    with code.if_then(is_map):  # its first argument
        slot, offset = _argument_words(builder, call, 0, 2)
        start = code.load(builder.moved(table, slot, POINTER), typ=POINTER)
        code.store(code.load(builder.moved(start, offset, BYTE), typ=INT), count)
    shards, parts = builder.maximum(code.sext(code.load(count), LONG), 0), builder.maximum(parts, 1)
    rounds = DoWhile(code, [long(0)])  # two at most, in a loop so that the code is written once
    (first,) = rounds.values
    left = code.sub(shards, first)
    rest = code.urem(left, parts)
    is_few = builder.compare(code.add(rest, rest), "<=", parts)
    is_postponed = code.and_(is_few, builder.compare(rest, "<", left))
    now = code.select(is_postponed, code.sub(left, rest), left)
    _run_parts(builder, call, parts, is_map, first, now)
    rounds.repeat_if(builder.compare(now, "<", left), [code.add(first, now)])


def _run_parts(
    builder: RuntimeBuilder, call: Any, parts: Any, is_map: Any, first: Any, shards: Any
) -> None:
    """Post a kernel, or so many shards of a `ShardMap`, and return when all parts are done."""
    code, (program, table, settings) = builder.code, builder.function.args
    pool = builder.read(settings, RUN_FIELDS, "pool", POINTER)
    threads = builder.read(settings, RUN_FIELDS, "threads")
    function = builder.read(call, CALL_FIELDS, "function", POINTER)
    cycles = builder.read(call, CALL_FIELDS, "cycles")
    parts = code.select(is_map, builder.maximum(builder.minimum(parts, shards), 1), parts)
    team = code.select(is_map, code.udiv(threads, parts), long(1))
    runner, taken = builder.function, builder.words(MOST_THREADS)
    mapping = builder.record(
        _MAP_FIELDS,
        call=call,
        runner=runner,
        program=program,
        settings=settings,
        team=team,
        first=first,
        shards=shards,
        taken=taken,
    )
    arguments = code.select(is_map, mapping, builder.moved(call, len(CALL_FIELDS), LONG))
    chunks = builder.minimum(code.udiv(code.lshr(cycles, long(_CHUNK_GRAIN)), parts), _MOST_CHUNKS)
    chunks = code.select(is_map, long(0), chunks)
    with code.if_then(is_map):
        for part in builder.range(0, parts):
            code.store(long(1), builder.moved(taken, part, LONG))
    job = [function, arguments, table, parts, chunks]
    with code.if_then(builder.compare(chunks, ">", 1)):
        for part in builder.range(0, parts):
            code.store(long(0), builder.next_chunk(pool, part))
    for part in builder.range(1, parts, maybe_never=True):
        mailbox = builder.mailbox(pool, code.mul(part, team))
        for field, value in enumerate([*job, part], 1):
            code.store(value, builder.moved(mailbox, field, LONG))
        builder.set_state(mailbox, POSTED)
    builder.run_part(pool, 0, job)
    for part in builder.range(1, parts, maybe_never=True):  # take it back, or wait for its worker
        mailbox = builder.mailbox(pool, code.mul(part, team))
        for is_unclaimed in builder.branches(builder.claim(mailbox, EMPTY)):
            if is_unclaimed:
                builder.run_part(pool, part, job)
            else:
                builder.wait_for(pool, mailbox)


def _argument_words(builder: RuntimeBuilder, call: Any, start: int, stop: int) -> list[Any]:
    places = (builder.moved(call, len(CALL_FIELDS) + n, LONG) for n in range(start, stop))
    return [builder.code.load(place, typ=LONG) for place in places]


def write_shard_map(module: Any, name: str, target: CpuTarget) -> None:
    """A part runs its own stretch of the shards, and then those that others have not begun.

    So a shard mostly stays on one core from step to step, with any weights of its own.
    """
    builder = RuntimeBuilder(module, name, target)
    code, (mapping, table, part, parts) = builder.code, builder.function.args
    call, runner, program, outer = (
        builder.read(mapping, _MAP_FIELDS, field, POINTER) for field in _MAP_FIELDS[:4]
    )
    team = builder.read(mapping, _MAP_FIELDS, "team")
    scratch_slot, scratch_offset, slot, table_offset, _, shard_offset, _, size, _, slots = (
        _argument_words(builder, call, 2, 12)
    )
    arena = code.load(builder.moved(table, scratch_slot, POINTER), typ=POINTER)
    scratch = builder.moved(arena, code.add(scratch_offset, code.mul(part, size)), BYTE)
    own_table = builder.moved(scratch, table_offset, BYTE)
    for number in builder.range(0, slots):
        address = code.load(builder.moved(table, number, LONG), typ=LONG)
        code.store(address, builder.moved(own_table, number, LONG))
    code.store(scratch, builder.moved(own_table, slot, POINTER))
    timings = builder.read(outer, RUN_FIELDS, "timings")
    settings = builder.record(
        RUN_FIELDS,
        start=builder.read(call, CALL_FIELDS, "jump"),
        length=builder.read(call, CALL_FIELDS, "then"),
        pool=builder.mailbox(
            builder.read(outer, RUN_FIELDS, "pool", POINTER), code.mul(part, team)
        ),
        threads=team,
        grain=builder.read(outer, RUN_FIELDS, "grain"),
        timings=code.select(builder.compare(part, "==", 0), timings, long(0)),
    )
    first, shards = (builder.read(mapping, _MAP_FIELDS, field) for field in ("first", "shards"))
    taken = builder.read(mapping, _MAP_FIELDS, "taken", POINTER)
    for distance in builder.range(0, parts):
        owner = code.urem(code.add(part, distance), parts)
        start, stop = builder.share_of(shards, owner)
        counter, count = builder.moved(taken, owner, LONG), code.sub(stop, start)
        # The first of a stretch is always its owner's, so a single one needs no counter.
        loop = DoWhile(code, [builder.compare(distance, "==", 0)])
        (is_own_first,), number = loop.values, builder.entry.alloca(LONG)
        code.store(code.select(is_own_first, long(0), count), number)
        with code.if_then(code.and_(code.not_(is_own_first), builder.compare(count, ">", 1))):
            code.store(builder.take_next(counter), number)
        with code.if_then(is_left := builder.compare(code.load(number), "<", count)):
            shard = code.trunc(code.add(code.add(first, start), code.load(number)), INT)
            code.store(shard, builder.moved(scratch, shard_offset, BYTE))
            builder.call(runner, _RUNNER_TYPE, [program, own_table, settings])
        loop.repeat_if(is_left, [ir.IntType(1)(0)])
    code.ret(INT(0))


def write_worker(module: Any, name: str, target: CpuTarget) -> None:
    """`work(pool, number)` serves one mailbox, and returns once no program has run for a while."""
    builder = RuntimeBuilder(module, name, target, ir.FunctionType(INT, [POINTER, LONG]))
    code = builder.code
    pool, number = builder.function.args
    restore = builder.flush_denormals()
    mailbox = builder.mailbox(pool, number)

    def serve(spins: Any) -> tuple[Any, Any]:
        has_mail = builder.state_is(mailbox, POSTED)
        with code.if_then(has_mail), code.if_then(builder.claim(mailbox, CLAIMED)):
            kinds = zip(MAILBOX_FIELDS[1:-1], [POINTER] * 3 + [LONG] * 3, strict=True)
            *job, part = (builder.read(mailbox, MAILBOX_FIELDS, *each) for each in kinds)
            builder.run_part(builder.mailbox(mailbox, code.neg(part)), part, job)
            builder.set_state(mailbox, EMPTY)
        spins = code.select(has_mail, long(0), spins)
        keeps_spinning = builder.compare(spins, "<", _IDLE_SPINS)
        return code.or_(keeps_spinning, code.not_(builder.state_is(pool, EMPTY))), spins

    builder.spin(pool, serve)
    restore()
    code.ret(INT(0))


def peak_chains(target: CpuTarget) -> int:
    """So many independent multiply-adds keep a core busy, and fit in its registers."""
    return target.registers * 3 // 4


def write_peak(module: Any, name: str, target: CpuTarget) -> None:
    """`spin(numbers)` does nothing but multiply and add, and returns the ticks that it took."""
    builder = RuntimeBuilder(module, name, target, ir.FunctionType(LONG, [POINTER]))
    code, kind = builder.code, vector_type("float32", target.lanes)
    started, (numbers,) = builder.ticks(), builder.function.args
    places = [builder.moved(numbers, n, kind) for n in range(peak_chains(target) + 1)]
    factor, *totals = (Vector(code, code.load(at, typ=kind, align=4), "float32") for at in places)
    for _ in builder.range(0, PEAK_TURNS, totals):
        totals[:] = [factor.call("fmuladd", factor, total) for total in totals]
    for total, place in zip(totals, places, strict=False):
        code.store(total.value, place, align=4)
    code.ret(code.sub(builder.ticks(), started))
