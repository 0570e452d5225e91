"""The building blocks of the runtime in LLVM IR: records, mailboxes, waiting and the clock."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from netling.backends.cpu.codegen.builder import (
    INT,
    KERNEL_TYPE,
    LONG,
    POINTER,
    DoWhile,
    Index,
    KernelBuilder,
    long,
)
from netling.backends.cpu.codegen.vectors import intrinsic
from netling.backends.cpu.target import IS_LLVM_15

# The pool is a row of mailboxes, each two cache lines apart. The first is the runner's own, whose
# state says whether a program is running. `yield` is the function that yields the core.
MAILBOX_FIELDS = ("state", "function", "arguments", "table", "parts", "chunks", "part", "yield")
MAILBOX_WORDS = 16
MOST_THREADS = 64
EMPTY, POSTED, CLAIMED = range(3)
SPINS_PER_YIELD = 256
_NEXT_CHUNK = 8  # the word that counts a part's chunks, in a cache line on which nobody spins


class RuntimeBuilder(KernelBuilder):
    def word(self, record: Any, fields: tuple[str, ...], name: str) -> Any:
        return self.moved(record, fields.index(name), LONG)

    def read(self, record: Any, fields: tuple[str, ...], name: str, kind: Any = LONG) -> Any:
        return self.code.load(self.word(record, fields, name), typ=kind)

    def words(self, count: int) -> Any:
        """Room on the stack."""
        words = self.entry.alloca(LONG, count)
        words.type = POINTER
        return words

    def record(self, fields: tuple[str, ...], **values: Any) -> Any:
        record = self.words(len(fields))
        for name, value in values.items():
            self.code.store(value, self.word(record, fields, name))
        return record

    def take_next(self, counter: Any) -> Any:
        return self.code.atomic_rmw("add", self._typed(counter, LONG), long(1), "monotonic")

    def mailbox(self, pool: Any, number: Index) -> Any:
        return self.moved(pool, self.times(number, MAILBOX_WORDS), LONG)

    def state_is(self, mailbox: Any, state: int) -> Any:
        return self.compare(self.code.load_atomic(mailbox, "acquire", 8, typ=LONG), "==", state)

    def _typed(self, pointer: Any, kind: Any) -> Any:
        """The same address with a type, without which llvmlite neither calls nor swaps."""
        typed = self.code.gep(pointer, [long(0)], source_etype=LONG)
        typed.type = ir.PointerType(kind)
        return typed

    def set_state(self, mailbox: Any, state: int) -> None:
        self.code.store_atomic(long(state), self._typed(mailbox, LONG), "release", 8)

    def claim(self, mailbox: Any, state: int) -> Any:
        swap = self.code.cmpxchg(self._typed(mailbox, LONG), long(POSTED), long(state), "acquire")
        return self.code.extract_value(swap, 1)

    def call(self, function: Any, signature: Any, arguments: list[Any]) -> Any:
        return self.code.call(self._typed(function, signature), arguments)

    def run_part(self, pool: Any, own: Index, job: Sequence[Any]) -> None:
        """`job` holds a mailbox's fields after its state."""
        code, (function, arguments, table, parts, chunks) = self.code, job
        for is_whole in self.branches(self.compare(chunks, "<", 2)):
            if is_whole:
                self.call(function, KERNEL_TYPE, [arguments, table, long(own), parts])
                continue
            for distance in self.range(0, parts):
                part = code.urem(long(self.add(own, distance)), parts)
                loop = DoWhile(code, [])
                chunk = self.take_next(self.next_chunk(pool, part))
                with code.if_then(is_left := self.compare(chunk, "<", chunks)):
                    share = code.add(code.mul(part, chunks), chunk), code.mul(parts, chunks)
                    self.call(function, KERNEL_TYPE, [arguments, table, *share])
                loop.repeat_if(is_left, [])

    def next_chunk(self, pool: Any, part: Index) -> Any:
        return self.moved(self.mailbox(pool, part), _NEXT_CHUNK, LONG)

    def spin(self, pool: Any, keep_waiting: Callable[[Any], tuple[Any, Any]]) -> None:
        """Repeat `keep_waiting(spins)`, which returns whether to go on and the new count."""
        loop = DoWhile(self.code, [long(0)])
        more, spins = keep_waiting(self.add(loop.values[0], 1))
        with self.code.if_then(more):
            phase = self.code.urem(spins, long(SPINS_PER_YIELD))
            condition = self.compare(phase, "==", SPINS_PER_YIELD - 1)
            yield_core = self.read(pool, MAILBOX_FIELDS, "yield", POINTER)
            for is_due in self.branches(condition):
                if is_due:
                    self.call(yield_core, ir.FunctionType(INT, []), [])
                elif self.target.is_x86:
                    intrinsic(self.code, "x86.sse2.pause", ir.VoidType(), [])
                elif self.target.is_arm:
                    intrinsic(self.code, "aarch64.isb", ir.VoidType(), [INT(15)])
        loop.repeat_if(more, [spins])

    def wait_for(self, pool: Any, mailbox: Any) -> None:
        self.spin(pool, lambda spins: (self.state_is(mailbox, CLAIMED), spins))

    def ticks(self) -> Any:
        """The processor's clock. On ARM, LLVM 15 would read one that only the system may."""
        if IS_LLVM_15 and not self.target.is_x86:
            return long(0)
        return intrinsic(self.code, "readcyclecounter", LONG, [])

    def flush_denormals(self) -> Callable[[], object]:
        """Treat denormal numbers, which are slow, as zero. Returns what undoes that."""
        code, void = self.code, ir.VoidType()
        if self.target.is_x86:
            before = self.entry.alloca(INT)
            flushing = self.entry.alloca(INT)
            intrinsic(code, "x86.sse.stmxcsr", void, [before])
            code.store(INT(0x9FC0), flushing)  # also round to nearest and trap nothing
            intrinsic(code, "x86.sse.ldmxcsr", void, [flushing])
            return lambda: intrinsic(code, "x86.sse.ldmxcsr", void, [before])
        if self.target.is_arm:
            mode = intrinsic(code, "aarch64.get.fpcr", LONG, [])
            intrinsic(code, "aarch64.set.fpcr", void, [code.or_(mode, long(1 << 24))])
            return lambda: intrinsic(code, "aarch64.set.fpcr", void, [mode])
        return lambda: None
