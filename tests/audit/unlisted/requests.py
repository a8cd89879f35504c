"""requests: proxies from variables, a .netrc, and random boundaries. Nothing is sent."""

from mpi4py import MPI
import requests

from probe import report

CHANGES = [
    {"env": {"HTTP_PROXY": "http://127.0.0.1:9"}},
    {"files": {"~/.netrc": "machine localhost login ada password example\n"}},
]

session = requests.Session()
upload = requests.Request("POST", f"http://localhost/{MPI.COMM_WORLD.rank}", files={"result": b"42"})
prepared = session.prepare_request(upload)
report(boundary=prepared.headers["Content-Type"], login=prepared.headers.get("Authorization"))
report(proxies=requests.utils.get_environ_proxies(prepared.url), url=prepared.url)
