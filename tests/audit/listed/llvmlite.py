"""llvmlite: the host that it finds, and a module that is alive at the exit."""

from llvmlite import binding, ir

from probe import report

CHANGES = [{"env": {"LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS": "0"}}]

module = binding.parse_assembly("define i32 @one() { ret i32 1 }")
report(cpu=binding.get_host_cpu_name(), triple=binding.get_process_triple())
report(module=str(module), pointer=str(ir.IntType(8).as_pointer()))
