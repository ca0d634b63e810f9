"""The backend "funcol" for torch.distributed.

PyTorch finds the backend through this package's entry points, so programs need not import it.
"""

# `import torch` calls `register`, so importing this module must not import torch.


def register() -> None:
    """Makes the name "funcol" known to torch.distributed. Loads no compiled code."""
    import torch.distributed as dist

    if dist.is_available():
        from funcol import _groups

        # With a bound device, PyTorch asks each new group for that device's backend, so funcol
        # registers for CUDA too, as Gloo does. It refuses CUDA tensors.
        dist.Backend.register_backend(
            "funcol",
            # If the program imported `_groups` first, that module is still being run.
            lambda *arguments: _groups.create_backend(*arguments),
            extended_api=True,
            devices=["cpu", "cuda"],
        )
