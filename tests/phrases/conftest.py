import pytest

from bystander.accelerated import read_phrases


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_phrases(tmp_path / name, **options)

    return read
