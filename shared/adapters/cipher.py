"""Encryption of the secrets in stored documents, such as the `masterKey` of a Cosmos DB source."""

import base64

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from shared.errors import ConfigurationError

_CIPHERTEXT_PREFIX = "encrypted:1:"
_MIN_SECRETS_KEY_LENGTH = 16


class AesSivCipher:
    """A `SecretCipher` that uses AES-SIV, which is deterministic, so reapplying a document does not change it."""

    def __init__(self, secrets_key: str) -> None:
        if len(secrets_key) < _MIN_SECRETS_KEY_LENGTH:
            raise ConfigurationError(
                f"SECRETS_KEY needs {_MIN_SECRETS_KEY_LENGTH} characters or more. Generate one: openssl rand -base64 32"
            )
        # The salt and the scrypt parameters are part of the stored format.
        self._cipher = AESSIV(Scrypt(b"twinmapper secrets", 64, n=2**14, r=8, p=1).derive(secrets_key.encode()))

    def encrypt(self, plaintext: str, owner: str) -> str:
        encrypted_bytes = self._cipher.encrypt(plaintext.encode(), [owner.encode()])
        return _CIPHERTEXT_PREFIX + base64.b64encode(encrypted_bytes).decode()

    def decrypt(self, ciphertext: str, owner: str) -> str:
        try:
            encrypted_bytes = base64.b64decode(ciphertext.removeprefix(_CIPHERTEXT_PREFIX))
            return self._cipher.decrypt(encrypted_bytes, [owner.encode()]).decode()
        except InvalidTag, ValueError:
            raise ConfigurationError(
                "The stored masterKey was encrypted under another SECRETS_KEY, or for another endpoint. "
                "Restore that setting, or apply the pipeline again with its key."
            ) from None
