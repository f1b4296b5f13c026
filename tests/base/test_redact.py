import json
import time

import pytest
from support import DATA

from attnsweep.base.redact import HIDDEN, Redactor, is_secret_name, with_folders

S = "zq81MadeUp77x"
FORMS = [
    *(f"http://{who}@host/x" for who in (S, f"me:{S}", f":{S}", f"me:p@{S}", f"me:a/{S}", f"{S}:")),
    *(f"https://host/x?a=1&{name}={S}&b=2" for name in ("token", "key", "api_key", "sig", "X-Amz-Signature")),
    *(f'-H "Authorization: {scheme}{S}"' for scheme in ("Basic ", "Bearer ", "token ", "")),
    *(f"{header}: {S}" for header in ("X-Api-Key", "x-auth-token", "PRIVATE-TOKEN", "password", "token")),
    *(f"{name}={S}" for name in ("DB_PASS", "MYSQL_PWD", "PGPASSWORD", "GH_PAT", "API_KEY_2", "apiKey")),
    *(f"--{flag} {S}" for flag in ("api-key", "token", "hf_token", "db-pass", "auth", "config.token")),
    f"Cookie: a=1; session={S}",
    f"Authorization: Digest response={S}, qop=auth",
    f"--header Authorization=Bearer {S}",
    f"curl -u me:{S} host",
    f"--password='two words {S}'",
    f'export HF_TOKEN_READ="{S}"',
    f"password=a,b;{S}",
    f"Server=db;Pwd={S};Port=1",
    f"password = {S}",
    f'--extra-config {{"token":"{S}"}}',
    f"{{token: {S}}}",
    json.dumps(json.dumps({"auth": {"token": S}})),
    f"non-default args: {{'api_key': ['first', '{S}'], 'port': 8000}}",
    f"Namespace(hf_token='{S}', port=8000)",
    f"api_key=SecretStr('{S}')",
    f"['serve', '--api-key', '{S}', '--port', '1']",
    f"use hf_{S}{S}",
    f"github_pat_{S}{S}",
    f"eyJhbGciOiJI.eyJzdWIiOiIx.{S}",
    f"-----BEGIN RSA PRIVATE KEY-----\nabc\n{S}\n-----END RSA PRIVATE KEY-----",
]
ORDINARY = [
    "--max-num-batched-tokens 8192 --tokenizer org/model --tokenizer-mode auto --ssl-keyfile /etc/k.pem",
    "--api-key-file /run/k --use-auth-token --port 8000 --user 1000:1000",
    "python -u serve.py http://127.0.0.1:8000/a@b ssh://git@host/repo",
    "{'hf_token': None, 'eos_token': '</s>', 'pass_config': {'fuse': True}, 'num_key_value_heads': 8}",
    "TOKENIZERS_PARALLELISM=false HF_TOKEN_PATH=/t PWD=/srv MAX_TOKENS=100 cache_key=ab12cd34ef",
    "time to first token: 12 ms. KeyError: 'x'. Unexpected key: weight. EOS token = 2",
    "--api-key $API_KEY --token ${TOKEN} task-queue-with-a-long-name",
]


@pytest.mark.parametrize("text", FORMS)
def test_a_secret_is_hidden_however_it_is_written(text):
    hidden = Redactor().text(text)
    assert S not in hidden
    assert Redactor().text(hidden) == hidden


def test_what_stands_around_a_secret_stays():
    text = f"{{'api_key': ['{S}'], 'port': 1}} http://{S}@host/x?token={S}&b=2 Authorization: Basic {S} ok"
    assert Redactor().text(text) == text.replace(S, HIDDEN)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_settings_stay(text):
    assert Redactor().text(text) == text


def test_real_logs_stay_whole():
    for path in DATA.glob("logs/**/*.log"):
        assert Redactor().secrets(log := path.read_text()) == log, path


@pytest.mark.parametrize("name", ["us_per_token", "joules_per_output_token", "tokens", "tokenizer"])
def test_a_figure_is_no_secret(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    "setting",
    [
        ("DB_PASS", S),
        ("--extra-config", {"inner": {"token": S}}),
        ("--api-key", ["another-one", S]),
        ("--api-key", f"another-one,{S}"),
        ("Authorization", f"Basic {S}"),
        ("command", ["serve", "--api-key", "another-one", S, "--port", "1"]),
        ("command", ["serve", "-u", f"me:{S}"]),
        ("--url", f"http://me:{S}@host"),
    ],
)
def test_a_secret_that_was_given_is_hidden_where_a_server_repeats_it(setting):
    redactor = Redactor([setting])
    assert redactor.text(f"refused {S}.") == f"refused {HIDDEN}."
    assert S not in json.dumps(Redactor().data(dict([setting])))


def test_an_escaped_secret_is_hidden():
    assert Redactor([("DB_PASS", 'a b/"cdef')]).text(r"a%20b%2F%22cdef a b/\"cdef") == f"{HIDDEN} {HIDDEN}"


def test_a_password_that_is_a_common_word_does_not_damage_a_record():
    redactor = Redactor(
        [("A_PASS", "status"), ("B_PASS", "default"), ("PIN_KEY", 123456)], public=["default"]
    )
    record = {"status": "ok", "cell": "default", "quote": "81234567 blocks"}
    assert redactor.data(record) == record


@pytest.mark.parametrize("unit", ["token", "token: ", "://a:", "key='", "key=[", "key=\\", "eyJaaaaaaaaa-"])
def test_a_log_that_repeats_half_a_secret_is_read_once(unit):
    began = time.process_time()
    Redactor().text(unit * (200_000 // len(unit)))
    assert time.process_time() - began < 10  # read again from each start, it takes minutes


def test_a_login_before_a_registry_is_hidden_and_a_digest_is_not():
    assert Redactor().secrets("me:sesame@registry.example/vllm") == "me:<redacted>@registry.example/vllm"
    assert Redactor().secrets(pinned := "vllm:v1@sha256:0a/b") == pinned


@pytest.mark.parametrize(
    ("text", "saved"),
    [
        ("dir=/home/me/x", "dir=~/x"),
        ("init=file:///home/me/x", "init=file://~/x"),
        ("ipc:///home/me", "ipc://~"),
        *((each, each) for each in ("/mnt/home/me/x", "/home/mei/x", "http://home/me/x")),
    ],
)
def test_the_home_folder_is_left_out_wherever_a_path_begins_and_can_be_put_back(monkeypatch, text, saved):
    monkeypatch.setenv("HOME", "/home/me")
    assert (Redactor().text(text), with_folders(saved)) == (saved, text)
