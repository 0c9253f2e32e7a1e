"""The passwords to try on a file, some of which are costly to find and seldom needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import overload

MAX_MAIL_PASSWORDS = 50


class PasswordList(Sequence[str]):
    """The configured passwords, and then guesses, which are found when an iteration reaches them.

    Args:
        passwords: The configured passwords.
        find_guesses: Returns the further passwords.
    """

    def __init__(self, passwords: Iterable[str], find_guesses: Callable[[], Iterable[str]]) -> None:
        self._passwords = list(passwords)
        self._find_guesses = find_guesses
        self._guesses: list[str] | None = None

    def __iter__(self) -> Iterator[str]:
        """Yield each distinct password, in order."""
        yield from self._passwords
        if self._guesses is None:
            guesses = dict.fromkeys(self._find_guesses())
            self._guesses = [guess for guess in guesses if guess not in self._passwords]
        yield from self._guesses

    def __len__(self) -> int:
        """Return the number of passwords, including the guesses."""
        return sum(1 for _ in self)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...

    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        """Return the passwords at `index`, including the guesses."""
        return list(self)[index]
