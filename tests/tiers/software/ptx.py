"""Translate PTX to C, one statement at a time. An instruction that is not known here raises an error.

A function's registers and local arrays are the fields of one struct, `r`. A kernel with barriers keeps that
struct between calls, so that it can return at a barrier and be resumed there.
"""

import re
from itertools import count

TYPE = re.compile(r"[usbf](8|16|32|64)|pred")
NOISE = re.compile(
    r"//.*|^\s*\.(version|target|address_size|file|loc|maxntid|minnctapersm|reqntid|noreturn|pragma)\b.*",
    re.M,
)
FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*(\w+)\s*(?:\(([^)]*)\))?\s*(;|\{.*?^\}(?=\s*(?:\.(?:visible|weak|extern|entry|func|global|const|shared)|\Z)))",
    re.S | re.M,
)
VARIABLE = re.compile(
    r"\.(global|const|shared|local|param)\s+(?:\.align \d+ )?\.[a-z](\d+)\s+(\w+)(?:\[(\d*)\])?(?: = \{?([^;}]*)\}?)?;"
)
STATEMENT = re.compile(r"\s*(?:([{}]|\w+:(?!:))|(?:@(!?%?\w+)\s+)?([\w.:]+)\s*([^;]*);)")
OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^]]*\]|[^,\s]+")
DYNAMIC_SHARED = 1 << 16  # the offset of a launch's own shared memory

# C for an instruction's result, from its sources a, b, c, d, the bits of its type, and the suffix f of float32.
INTEGER = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul.lo": "{a} * {b}",
    "mad.lo": "{a} * {b} + {c}",
    "mul.hi": "({wide}){a} * {b} >> {bits}",
    "mul.wide": "({wide}){a} * {b}",
    "mad.wide": "({wide}){a} * {b} + {raw_c}",
    "div": "{b} ? {a} / {b} : -1",
    "rem": "{b} ? {a} % {b} : -1",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "neg": "-{a}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "~{a}",
    "exch": "{b}",
    "cas": "{a} == {b} ? {c} : {a}",
    "shl": "(u32){raw_b} < {bits} ? {a} << (u32){raw_b} : 0",
    "shr": "(u32){raw_b} < {bits} ? {a} >> (u32){raw_b} : -({a} < 0)",
    "shf.l": "((u64){b} << 32 | {a}) << {c} % 32 >> 32",
    "shf.r": "((u64){b} << 32 | {a}) >> {c} % 32",
    "bfe": "({sign}64)((u64){a} << (64 - (u8){b} - (u8){c})) >> (64 - (u8){c})",
    "bfi": "{b} ^ (({b} ^ {a} << (u8){c}) & ((u128)1 << (u8){d}) - 1 << (u8){c})",
    "prmt": "permute((u64){b} << 32 | {a}, {c})",
    "popc": "__builtin_popcountll({a})",
    "clz": "{a} ? __builtin_clzll({a}) - (64 - {bits}) : {bits}",
}
FLOAT = {name: INTEGER[name] for name in ("add", "sub", "neg")} | {
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "rcp": "1 / {a}",
    "fma": "__builtin_fma{f}({a}, {b}, {c})",
    "fma.rm": "round_down((f64){a} * {b} + {c})",
    "min": "__builtin_fmin{f}({a}, {b})",
    "max": "__builtin_fmax{f}({a}, {b})",
    "abs": "__builtin_fabs{f}({a})",
    "sqrt": "__builtin_sqrt{f}({a})",
    "rsqrt": "1 / __builtin_sqrt{f}({a})",
    "ex2": "__builtin_exp2f({a})",
    "lg2": "__builtin_log2f({a})",
    "copysign": "__builtin_copysign{f}({b}, {a})",
}
ORDER = {
    "eq": "==",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}
COMPARISONS = {name: f"{{a}} {sign} {{b}}" for name, sign in ORDER.items()} | {"ne": "{a} < {b} || {a} > {b}"}
COMPARISONS |= {"nan": "{a} != {a} || {b} != {b}", "num": "{a} == {a} && {b} == {b}"}
COMPARISONS |= {f"{name}u": f"{test} || {COMPARISONS['nan']}" for name, test in COMPARISONS.items()}
COMPARISONS |= {
    "finite": "__builtin_isfinite({a})",
    "infinite": "__builtin_isinf({a})",
    "notanumber": "{a} != {a}",
}
ROUNDING = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
VOTES = {
    "ballot": ("", "ballot(thread)"),
    "any": ("", "ballot(thread) != 0"),
    "all": ("!", "!ballot(thread)"),
}


def translate(ptx):
    """C that exports a `struct Kernel` named kernel_NAME for each entry point."""
    ptx = NOISE.sub("", ptx).replace("$", "_")
    lines, offset = ['#include "ptx.h"'], 0
    for space, bits, name, length, values in VARIABLE.findall(ptx):
        if space == "shared":  # a shared address is an offset into the driver's array
            dynamic = f"{name}[]" in ptx
            lines.append(f"enum {{ {name} = {DYNAMIC_SHARED if dynamic else offset} }};")
            offset += (int(length or 1) * int(bits) // 128 + 1) * 16
        elif space in ("global", "const"):
            lines.append(f"static u{bits} {name}[{length or 1}] __attribute__((aligned(16))) = {{{values}}};")
    for kind, result, name, parameters, body in FUNCTION.findall(ptx):
        names = re.findall(r"(\w+)(?:\[\d+\])?\s*(?:,|$)", f"{result}, {parameters}")
        if kind == "entry":
            lines.append(Function(body).as_kernel(name, names))
        elif name != "__assertfail":
            head = f"static enum Stop {name}({', '.join(f'void* {each}' for each in names)})"
            lines.append(head + (";" if body == ";" else Function(body).as_block()))
    return "\n".join(lines)


class Function:
    def __init__(self, body):
        self.fields, self.points = {"_": "u64 _;"}, count(1)  # `_` takes the results that PTX drops
        for space, bits, name, length, _ in VARIABLE.findall(body):
            if space in ("local", "param"):  # a call's parameters are declared again for each call
                size = int(length or 1) * int(bits) // 8 if space == "local" else 256
                self.fields[name] = f"u8 {name}[{size}] __attribute__((aligned(16)));"
        self.named = {
            name for names in re.findall(r"\.reg\s*\.\w+\s+([^;]*);", body) for name in OPERAND.findall(names)
        }
        body = re.sub(r"\.reg\b[^;]*;", "", VARIABLE.sub("", body))
        self.code = "\n".join(self.statement(*parts) for parts in STATEMENT.findall(body))
        self.struct = f"struct {{ {' '.join(self.fields.values())} }}"

    def as_block(self):
        return f"{{ {self.struct} own, *r = &own; {self.code} return ENDED; }}"

    def as_kernel(self, name, parameters):
        resumes = [f"case {point}: goto resume_{point};" for point in range(1, next(self.points))]
        return f"""typedef {self.struct} registers_{name};
            static enum Stop run_{name}(char** arguments, struct Thread* restrict thread, void* restrict kept) {{
                {" ".join(f"char* {each} = arguments[{i}];" for i, each in enumerate(parameters))}
                registers_{name} own, *r = {"kept" if resumes else "&own"};
                switch (thread->resume) {{ {" ".join(resumes)} }}
                {self.code} return ENDED;
            }}
            const struct Kernel kernel_{name} = {{run_{name}, sizeof(registers_{name})}};"""

    def statement(self, mark, guard, opcode, operands):
        if mark:
            return f"{mark};"
        try:
            code = Instruction(self, opcode, OPERAND.findall(operands)).code()
        except (KeyError, ValueError, IndexError) as error:
            raise NotImplementedError(f"The software driver lacks: {opcode} {operands}") from error
        return f"if ({self.raw(guard)}) {{ {code} }}" if guard else code

    def raw(self, operand):
        """C for an operand's 64 bits, or for the address of a variable."""
        if operand[0] == "!":
            return f"!{self.raw(operand[1:])}"
        if special := re.fullmatch(r"%(tid|ntid|ctaid|nctaid)\.([xyz])", operand):
            return f"{'thread->' * (special[1] == 'tid')}{special[1]}[{'xyz'.index(special[2])}]"
        if operand in ("%laneid", "WARP_SZ"):
            return "32" if operand == "WARP_SZ" else "(thread->index % 32)"
        if re.match(r"-?\d", operand):  # floats are given by their bits, as 0f... or 0d...
            return f"({re.sub('^0[fFdD]', '0x', operand).rstrip('U')}ull)"
        if operand[0] == "%" or operand == "_" or operand in self.named:
            if not re.fullmatch(r"%(p|r|rs|rd|f|fd)\d+|%SPL?|_", operand) and operand not in self.named:
                raise KeyError(operand)  # a special register that is not known here
            name = operand.replace("%", "_")
            self.fields[name] = f"u64 {name};"
            return f"r->{name}"
        return f"(u64){'r->' * (operand in self.fields)}{operand}"

    def wait(self, reason):
        return f"WAIT({next(self.points)}, {reason})"


class Instruction:
    """One instruction. A method `do_NAME` translates it, or else the tables do."""

    def __init__(self, function, opcode, operands):
        self.function, self.raw, self.operands = function, function.raw, operands
        self.name, *self.modifiers = opcode.replace("::cta", "").split(".")
        self.types = [word for word in self.modifiers if TYPE.fullmatch(word)] or ["b32"]
        self.type = self.types[-1]
        self.bits = 8 if self.type == "pred" else int(self.type[1:])
        if {"f16", "bf16", "f16x2", "red"} & set(self.modifiers):
            raise KeyError(opcode)

    def code(self):
        if "cc" in self.modifiers or self.name in ("addc", "subc", "madc"):
            return self.do_trap()  # carries, which only the sine of a huge angle reaches
        if method := getattr(self, f"do_{self.name}", None):
            return method(*self.operands)
        target, *sources = self.operands
        kind = f"{self.type[0]}{2 * self.bits}" if "wide" in self.modifiers else self.type
        return self.write(target, self.arithmetic(self.name, list(map(self.raw, sources))), kind)

    def arithmetic(self, name, sources):
        table = FLOAT if self.type[0] == "f" else INTEGER
        return self.fill(table.get(f"{name}.{self.modifiers[0]}") or table[name], sources)

    def fill(self, template, sources):
        values = {key: self.read(bits) for key, bits in zip("abcd", sources, strict=False)}
        values |= {f"raw_{key}": bits for key, bits in zip("abcd", sources, strict=False)}
        sign = "s" if self.type[0] == "s" else "u"
        suffix = "f" * (self.type == "f32")
        return template.format(**values, bits=self.bits, sign=sign, wide=f"{sign}{2 * self.bits}", f=suffix)

    def read(self, bits):
        if self.type[0] == "f":
            return self.flushed(f"as_{self.type}({bits})", self.type)
        return f"(({'u8' if self.type == 'pred' else self.type}){bits})"

    def write(self, target, value, kind):
        if kind[0] == "f":
            return f"{self.raw(target)} = from_{kind}({self.flushed(value, kind)});"
        return f"{self.raw(target)} = {'1 & ' if kind == 'pred' else f'({kind})'}({value});"

    def flushed(self, value, kind):
        return f"flush({value})" if kind == "f32" and "ftz" in self.modifiers else value

    def memory(self, address, index=0):
        base, _, offset = address.strip("[]").partition("+")
        place = f"{self.raw(base.strip())} + {offset or 0}"
        if "shared" in self.modifiers:
            place = f"shared + (u32)({place})"
        return f"(({'s' if self.type[0] == 's' else 'u'}{self.bits}*)({place}))[{index}]"

    # Moving data

    def do_ld(self, targets, address):
        targets = elements(targets)  # one of them may be the register that holds the address
        loads = ", ".join(self.memory(address, i) for i in range(len(targets)))
        stores = " ".join(f"{self.raw(target)} = loaded[{i}];" for i, target in enumerate(targets))
        return f"{{ u64 loaded[] = {{{loads}}}; {stores} }}"

    def do_st(self, address, sources):
        return " ".join(
            f"{self.memory(address, i)} = {self.raw(each)};" for i, each in enumerate(elements(sources))
        )

    def do_mov(self, targets, sources):
        """It also packs several registers into one, and unpacks them."""
        targets, sources = elements(targets), elements(sources)
        if self.type == "pred":
            return self.write(targets[0], self.raw(sources[0]), "pred")
        each_in, each_out = self.bits // len(sources), self.bits // len(targets)
        packed = " | ".join(
            f"(u64)(u{each_in}){self.raw(each)} << {i * each_in}" for i, each in enumerate(sources)
        )
        parts = (
            self.write(each, f"packed >> {i * each_out}", f"u{each_out}") for i, each in enumerate(targets)
        )
        return f"{{ u64 packed = {packed}; {' '.join(parts)} }}"

    def do_cvta(self, target, source):
        shift = (
            ("-" if "to" in self.modifiers else "+") + " (u64)shared" if "shared" in self.modifiers else ""
        )
        return f"{self.raw(target)} = {self.raw(source)} {shift};"

    def do_cvt(self, target, source):
        kind, value = self.types[0], self.read(self.raw(source))
        if rounding := ROUNDING.get(self.modifiers[0]):
            value = f"__builtin_{rounding}({value})"
        if self.type[0] == "f" and kind[0] != "f":  # saturates, and turns NaN into 0
            size = 2 ** int(kind[1:])
            low, high = (-size // 2, size // 2) if kind[0] == "s" else (0, size)
            clipped = f"x >= {high}.0 ? {high - 1}ull : ({kind})(x < {low}.0 ? {low}.0 : x)"
            value = f"({{ f64 x = {value}; x != x ? 0 : {clipped}; }})"
        elif "sat" in self.modifiers:
            value = {"f": f"__builtin_fmin(__builtin_fmax({value}, 0), 1)"}[kind[0]]
        return self.write(target, value, kind)

    def do_selp(self, target, a, b, condition):
        return self.write(target, f"{self.raw(condition)} ? {self.raw(a)} : {self.raw(b)}", f"u{self.bits}")

    def do_atom(self, target, address, *sources):
        (name,) = set(self.modifiers) & set(INTEGER)
        update = self.write("_", self.arithmetic(name, ["old", *map(self.raw, sources)]), self.type)
        place = self.memory(address)
        return f"{{ u64 old = {place}; {update} {place} = {self.raw('_')}; {self.raw(target)} = old; }}"

    def do_red(self, *operands):
        return self.do_atom("_", *operands)

    # Comparing and branching

    def test(self, sources):
        result = self.fill(COMPARISONS[self.modifiers[0]], list(map(self.raw, sources[:2])))
        if len(sources) == 3:
            return INTEGER[self.modifiers[1]].format(a=f"({result})", b=self.raw(sources[2]))
        return result

    def do_setp(self, target, *sources):
        return self.write(target, f"!!({self.test(sources)})", "pred")

    do_testp = do_setp

    def do_set(self, target, *sources):
        return self.write(
            target, f"({self.test(sources)}) ? {1 if self.types[0][0] == 'f' else -1} : 0", self.types[0]
        )

    def do_bra(self, label):
        return f"goto {label};"

    def do_ret(self):
        return "return ENDED;"

    def do_trap(self):
        return "__builtin_abort();"

    def do_call(self, *operands):
        (name,) = (each for each in operands if each[0] != "(")
        passed = [f"(void*){self.raw(one)}" for each in operands if each != name for one in elements(each)]
        return self.do_trap() if name == "__assertfail" else f"{name}({', '.join(passed)});"

    # Between threads

    def do_bar(self, *_):
        return self.function.wait("AT_WARP_BARRIER" if "warp" in self.modifiers else "AT_BARRIER")

    do_barrier = do_bar

    def do_membar(self):
        return ";"

    do_fence = do_membar

    def exchange(self, posted, target, result):
        """Every thread of the warp posts a value, and then every one reads the others'."""
        first, second = (self.function.wait("AT_WARP_BARRIER") for _ in range(2))
        return f"thread->posted = {posted}; {first} {self.raw(target)} = {result}; {second}"

    def do_shfl(self, targets, value, operand, control, _mask):
        target, in_range, *_ = *targets.split("|"), "_"
        arguments = (
            f"'{self.modifiers[1][0]}', {self.raw(operand)}, {self.raw(control)}, &{self.raw(in_range)}"
        )
        return self.exchange(self.raw(value), target, f"shuffle(thread, {arguments})")

    def do_vote(self, target, predicate, _mask):
        negation, result = VOTES[self.modifiers[1]]
        return self.exchange(negation + self.raw(predicate), target, result)

    def do_activemask(self, target):
        return self.exchange(1, target, "ballot(thread)")


def elements(operand):
    """The members of a vector or of a list of parameters; or the one operand."""
    return OPERAND.findall(operand.strip("{}()"))
