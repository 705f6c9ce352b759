from mmship.utils.jit import jit_compile


def test_jit_compile_works_without_cache_directory():
    exec("def double(x): return 2 * x", namespace := {})
    assert jit_compile(namespace["double"])(21) == 42
