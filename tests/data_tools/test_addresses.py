"""An address prints without its secrets, whatever letters they have."""

import os
import random
import string

import pytest

from data_tools.addresses import Address, without_secrets
from data_tools.stores.locations import within
from opmix import OpmixError


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.mark.parametrize("scheme", ["https", "s3"])
def test_no_password_or_signature_is_ever_printed(scheme):
    generator = random.Random(0)
    read = 0
    for _ in range(500):
        password, signature = ("SECRET".join(generator.choices(string.punctuation + " ", k=3)) for _ in range(2))
        text = f"{scheme}://me:x{password}@host/data?{signature}"
        printed = [without_secrets(f"key=['{text}', '{text}']")]
        try:
            address = Address.parse(text)
            printed += [str(address), repr(address), address.keep()]
            read += str(address) == f"{scheme}://host/data"
        except OpmixError as error:
            printed.append(str(error))
        assert "SECRET" not in "".join(printed), text
    assert read > 200


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("https://me:a,b@host:8080/a,b?sig=c,d", "https://host:8080/a,b"),
        ("https://token@[::1]/data", "https://[::1]/data"),
        ("abfs://container@account/data#1", "abfs://container@account/data#1"),
        ("hf://datasets/lab/waves@main/data", "hf://datasets/lab/waves@main/data"),
        ("az://container/data?sig=c", "az://container/data"),
    ],
)
def test_the_public_part_leads_back_to_the_whole(text, public):
    assert Address.parse(text).keep() == public
    assert Address.parse(public).whole() == text


def test_a_place_below_an_address_has_its_secrets():
    assert within("https://me:pass@host/data/?sig=1", "heat") == "https://host/data/heat"
    assert Address.parse("https://host/data/heat").whole() == "https://me:pass@host/data/heat?sig=1"
