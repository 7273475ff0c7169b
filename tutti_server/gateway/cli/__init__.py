"""The `tutti` command."""


def main() -> None:
    raise NotImplementedError
