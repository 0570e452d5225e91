"""How a loop's body reads and writes the rows of longer arrays in place."""

from netling.backends.cpu.kernels import RowPointers
from netling.backends.cpu.schedule.calls import Arguments, KernelCalls
from netling.backends.cpu.schedule.views import Buffer, View
from netling.core.dtypes import ALIGNMENT


class RowCursor:
    """Views that advance by one row in each iteration."""

    def __init__(self, calls: KernelCalls, reverse: bool) -> None:
        self.calls, self.reverse = calls, reverse
        self.arguments = Arguments()

    def of(self, rows: View) -> View:
        buffer, (stride, *strides) = rows.buffer, rows.strides
        if not stride or rows.shape[0] == 1:
            return View(buffer, rows.shape[1:], tuple(strides), rows.offset)
        first = rows.offset + stride * (rows.shape[0] - 1 if self.reverse else 0)
        pointer = Buffer(buffer.dtype, buffer.size, buffer.external, within=buffer.whole)
        row_bytes = stride * buffer.dtype.itemsize * (-1 if self.reverse else 1)
        self.arguments += [View(pointer, (), ()), View(buffer, (), (), first), row_bytes]
        return View(pointer, rows.shape[1:], tuple(strides))

    def stacked(self, row: View, length: int) -> View:
        """Turn a temporary into a pointer to the rows of a new array, which share no cache line."""
        buffer = row.buffer
        line = ALIGNMENT // buffer.dtype.itemsize
        stride = -(-buffer.size // line) * line
        buffer.within = Buffer(buffer.dtype, length * stride)
        first = View(buffer.within, (), ())
        self.arguments += [View(buffer, (), ()), first, stride * buffer.dtype.itemsize]
        return View(buffer.within, (length, *row.shape), (stride, *row.strides), row.offset)

    def move_to(self, iteration: View) -> None:
        if count := len(self.arguments) // 3:
            self.calls.add(RowPointers(count), Arguments([*self.arguments, iteration]))
