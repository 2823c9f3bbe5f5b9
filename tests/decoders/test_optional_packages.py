import subprocess
import sys

# None in sys.modules makes an import fail, as if the package were not installed.
WITHOUT_EXTRAS = """
import sys
sys.modules.update(transformers=None, nemo=None, sentencepiece=None)
from bystander.accelerated import BoostingTree, install_in_nemo, read_phrases
try:
    from bystander.accelerated import PhraseBoostingLogitsProcessor
except ImportError as error:
    print(error)
try:
    install_in_nemo(object())
except ImportError as error:
    print(error)
"""


def test_the_package_imports_without_its_extras_and_names_each_when_it_is_needed():
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for_transformers, for_nemo = run.stdout.splitlines()
    assert "pip install 'bystander[transformers]'" in for_transformers
    assert "pip install 'bystander[nemo]'" in for_nemo
