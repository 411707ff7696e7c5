"""LangGraph files to read. Those under databases/ were written by the release in their name."""

import shutil
from pathlib import Path

RELEASES = ("0.2.14", "0.2.76", "0.6.11", "1.3.6")


def copy_of(release, folder):
    return Path(shutil.copy(Path(__file__).parent / "databases" / f"{release}.db", folder))


class Mirror:
    """A cipher for LangGraph's `EncryptedSerializer`."""

    def encrypt(self, plaintext):
        return "mirror", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]
