"""Compile the shipped source for a real card, which needs none. Run as a module, print the compiler's report."""

from cobra_gpu.backend import launcher


def compile_for(architecture, value):
    """Compile with the launcher's options, and return the log with each kernel's registers and spills."""
    from cuda.bindings import nvrtc

    options = [
        *launcher.options(value),
        f"--gpu-architecture=sm_{architecture}",
        "--ptxas-options=-v",
        "--no-cache",
    ]
    _, program = nvrtc.nvrtcCreateProgram(launcher.source().encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode().rstrip("\0")


if __name__ == "__main__":
    print(compile_for(90, "float"))
