"""The functions of the C library, and the compiler's built-ins, that have no effect but their value."""

# Some of these set errno on a domain error; the order of such errors is not kept.
_MATH = """
acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 exp10 expm1 fabs fdim
floor fma fmax fmin fmod hypot ilogb ldexp llrint llround log log10 log1p log2 logb lrint lround nearbyint
nextafter pow remainder rint round scalbn sin sinh sqrt tan tanh tgamma trunc cabs carg cimag conj cexp
creal csqrt isnan isinf signbit nan
"""
_OTHERS = """abs labs llabs isfinite isnormal fpclassify isgreater isgreaterequal isless islessequal
islessgreater isunordered"""
# Without `__builtin_`, these are names that any program may give to functions of its own.
_BUILT_IN = """expect isinf_sign popcount popcountl popcountll clz clzl clzll ctz ctzl ctzll parity bswap16
bswap32 bswap64 huge_val huge_valf huge_vall inf inff infl"""
_ONLY_BUILT_IN = frozenset(_BUILT_IN.split())
PURE = _ONLY_BUILT_IN.union(
    _OTHERS.split(), (f"{name}{suffix}" for name in _MATH.split() for suffix in ("", "f", "l"))
)
# What compilers do in an instruction or two, and can vectorise.
CHEAP = frozenset({"abs", "labs", "fabs", "fabsf", "expect", "fma", "fmaf", "copysign", "copysignf"})


def library_name(name: str) -> str:
    """The function's name in the tables above; empty where the name is the program's own."""
    return "" if name in _ONLY_BUILT_IN else name.removeprefix("__builtin_")
