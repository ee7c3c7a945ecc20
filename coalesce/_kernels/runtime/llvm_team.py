"""The instruction by which a kernel shares out tasks among the threads of torch's team."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic
_INT, _POINTER = ir.IntType(64), cgutils.voidptr_t
_CALLBACK = ir.FunctionType(ir.VoidType(), [_INT, _INT, _POINTER])
_PARALLEL_FOR = ir.FunctionType(
    ir.IntType(32), [_INT, _INT, _INT, _CALLBACK.as_pointer(), _POINTER]
)


@_instruction
def run_tasks(typing: Any, _team: Any, _count: Any, helper: Any, arguments: Any) -> Any:
    """Call `helper(number, *arguments)` for each number below `count`.

    `team` is what `torch_team.address` returns. With 0, this thread does all tasks.
    """
    call = helper.get_call_type(typing, (numba.int64, *arguments), {})

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        team, count, _, values = args
        # The next number, the count, the arguments, and the code and details of any exception.
        fields = [_INT(0), count, values, cgutils.int32_t(0), _POINTER(None)]
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        compiled = helper.dispatcher.overloads[call.args]
        work, status = _define_work(context, builder.module, compiled, job)
        address = builder.bitcast(job, _POINTER)
        is_shared = builder.and_(
            cgutils.is_not_null(builder, team), builder.icmp_signed(">", count, _INT(1))
        )
        with builder.if_else(is_shared) as (together, alone):
            with together:
                parallel_for = builder.inttoptr(team, _PARALLEL_FOR.as_pointer())
                builder.call(parallel_for, [_INT(0), count, _INT(1), work, address])
            with alone:
                builder.call(work, [_INT(0), count, address])
        code, details = cgutils.unpack_tuple(builder, builder.load(job))[3:]
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
            details = builder.bitcast(details, status.excinfoptr.type)
            raised = status._replace(code=code, excinfoptr=details)
            context.call_conv.return_status_propagate(builder, raised)

    return numba.void(numba.int64, numba.int64, helper, arguments), generate


def _define_work(context: Any, module: Any, compiled: Any, job: Any) -> tuple[Any, Any]:
    """Define what each thread runs: it takes the job's next number until none is left.

    Return it, and Numba's record of how a task ended.
    """
    context.add_linking_libs([compiled.library])
    work = ir.Function(module, _CALLBACK, module.get_unique_name("work"))
    work.linkage = "internal"
    work.attributes.add("noinline")
    builder = ir.IRBuilder(work.append_basic_block())
    shared = builder.bitcast(work.args[2], job.type)
    taken, count, values, code, details = (
        cgutils.gep_inbounds(builder, shared, 0, field) for field in range(5)
    )
    arguments = cgutils.unpack_tuple(builder, builder.load(values))
    take, perform, done = (work.append_basic_block() for _ in range(3))
    builder.branch(take)

    builder.position_at_end(take)
    number = builder.atomic_rmw("add", taken, _INT(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", number, builder.load(count)), perform, done)

    builder.position_at_end(perform)
    status, _ = context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, [number, *arguments]
    )
    with cgutils.if_unlikely(builder, status.is_error):
        builder.store(status.code, code)
        builder.store(builder.bitcast(status.excinfoptr, _POINTER), details)
        builder.ret_void()
    builder.branch(take)

    builder.position_at_end(done)
    builder.ret_void()
    return work, status


@_instruction
def call_python(_context: Any, _address: Any) -> Any:
    """Take the GIL, and call the function whose `id` is given. Its exception is passed on."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        python = context.get_python_api(builder)
        held = python.gil_ensure()
        result = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), [])
        python.decref(result)
        python.gil_release(held)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    return numba.void(numba.int64), generate
