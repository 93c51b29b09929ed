"""The functions of the C library that have no effect but their value."""

# Some of these set errno on a domain error; the order of such errors is not kept.
_MATH = """
acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 exp10 expm1 fabs fdim
floor fma fmax fmin fmod hypot ilogb ldexp llrint llround log log10 log1p log2 logb lrint lround nearbyint
nextafter pow remainder rint round scalbn sin sinh sqrt tan tanh tgamma trunc cabs carg cimag conj cexp
creal csqrt isnan isinf signbit huge_val inf nan
"""
_OTHERS = """abs labs llabs expect isfinite isinf_sign isnormal fpclassify isgreater isgreaterequal isless
islessequal islessgreater isunordered popcount popcountl popcountll clz clzl clzll ctz ctzl ctzll parity
bswap16 bswap32 bswap64 tgmath"""
PURE = frozenset(
    {f"{name}{suffix}" for name in _MATH.split() for suffix in ("", "f", "l")} | {*_OTHERS.split()}
)
# What compilers do in an instruction or two, and can vectorise.
CHEAP = frozenset({"abs", "labs", "fabs", "fabsf", "expect", "fma", "fmaf", "copysign", "copysignf"})


def library_name(name: str) -> str:
    return name.removeprefix("__builtin_")
