"""The backend "funcol" for torch.distributed.

PyTorch finds the backend through this package's entry points, so programs need not import it.
"""

# `import torch` calls `register`, so importing this module must not import torch.


def register() -> None:
    """Makes the name "funcol" known to torch.distributed. Loads no compiled code."""
    import torch.distributed as dist

    if dist.is_available():
        from funcol import _groups

        dist.Backend.register_backend(
            "funcol", _groups.create_backend, extended_api=True, devices=["cpu"]
        )
