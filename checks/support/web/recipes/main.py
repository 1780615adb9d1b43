"""Runs the recipes that the arguments name, or all of them."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from setting import HERE, Setting, stop

STATUS, REDIRECT = "%{http_code}", "%{http_code} %{redirect_url}"


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {expected!r}, got {actual!r}")


def django(site: Setting, driver: str) -> None:
    site.run("django-admin startproject project .")
    with (site.folder / "project/settings.py").open("a") as settings:
        settings.write(f"DEBUG = False\nDATA_UPLOAD_MAX_MEMORY_SIZE = None\n{site.blocks['python']}")
    shutil.copy(HERE / "django_urls.py", site.folder / "project/urls.py")
    (site.folder / "down.html").write_text("Back soon")
    (site.folder / "upload").write_bytes(bytes(3_000_000))
    site.run("python manage.py migrate")
    site.run(
        "DJANGO_SUPERUSER_PASSWORD=secret python manage.py createsuperuser --no-input --username ann --email a@b.cd"
    )
    collect, gunicorn = site.commands
    site.run(collect)
    back_end = site.start(gunicorn, "gunicorn.sock")
    site.serve(driver)

    site.browse("django")
    expect(site.curl(f"http://example.org:{site.ports['80']}/a?b", show=REDIRECT), f"308 {site.url}/a?b")
    for version in ("--http1.1", "--http2"):
        # Django reads nothing of a body that comes without a length.
        expect(site.curl("/measure", f"{version} --upload-file - < upload"), "https 3000000")
    caching = "%header{content-encoding} %header{cache-control}"
    expect(site.curl("/static/admin/css/base.css", "-H 'Accept-Encoding: gzip'", caching), "gzip max-age=3600")
    expect("429" in site.curl("/admin/login/?[1-30]", show=STATUS + " ").split(), True)
    stop(back_end)
    expect(site.curl("/admin/"), "Back soon")
    expect(f'"unix:{site.folder}/gunicorn.sock"' in (site.folder / "access.log").read_text(), True)


def fastapi(site: Setting, driver: str) -> None:
    shutil.copytree(HERE / "fastapi", site.folder, dirs_exist_ok=True)
    site.start(site.commands[0], "8000")
    site.serve(driver)

    site.browse("fastapi")
    expect(site.curl("/api/client/", "-H 'X-Forwarded-For: 192.0.2.1'"), '"https 127.0.0.1"')
    caching = "%{http_code} %header{cache-control}"
    expect(site.curl("/assets/app-1a2b.js", show=caching), "200 max-age=31536000, immutable")
    expect(site.curl("/assets/gone.js", show=caching), "404 ")
    expect("immutable" in site.curl("/assets/gone", show=caching), False)
    preflight = "-X OPTIONS -H 'Origin: https://partner.example.org' -H 'Access-Control-Request-Method: POST'"
    expect(site.curl("/api/upload", preflight, "%header{access-control-allow-origin}"), "https://partner.example.org")


def node(site: Setting, driver: str) -> None:
    shutil.copytree(HERE / "node", site.folder, dirs_exist_ok=True)
    htpasswd, first, second = site.commands
    site.run(f"echo secret | {htpasswd.replace('-c', '-ic')}")
    hashes = "mB25s"
    for flag in hashes:
        site.run(f"htpasswd -b{flag} staff.htpasswd user-{flag} pässword")
    back_end = site.start(first, "3001")
    site.start(second, "3002")
    site.serve(driver)

    site.browse("node")
    for flag in hashes:
        expect(
            [site.curl("/admin", f"-u user-{flag}:{word}", STATUS) for word in ("password", "pässword")], ["401", "200"]
        )
    for spelling in ("/ADMIN", "/Admin/", "/admin#x"):
        direct = site.curl(f"http://example.org:{site.ports['3001']}/", f"--request-target '{spelling}'")
        expect((direct, site.curl("/", f"--http1.1 --request-target '{spelling}'", STATUS)), ("private", "401"))
    expect(site.curl(f"https://www.example.org:{site.ports['443']}/a", show=REDIRECT), "308 https://example.org/a")
    expect(site.curl("/x", show="%header{x-powered-by}|%header{strict-transport-security}"), "|max-age=31536000")
    answers = [f"{site.ports[port]} https 127.0.0.1" for port in ("3001", "3002")]
    expect({site.curl("/x") for _ in range(30)}, set(answers))
    stop(back_end)
    expect({site.curl("/x", "--data a") for _ in range(10)}, {answers[1]})


def vite(site: Setting, driver: str) -> None:
    shutil.copytree(HERE / "vite", site.folder, dirs_exist_ok=True)
    shutil.copy(HERE / "node/app.js", site.folder / "api.cjs")
    site.start(site.commands[0].removeprefix("npx "), "5173")
    site.start(f"PORT={site.ports['3001']} node api.cjs", "3001")
    site.serve(driver, "8080")
    site.browse("vite", "8080")


def grpc(site: Setting, driver: str) -> None:
    site.start(f"tonic-back-end 127.0.0.1:{site.ports['50051']}", "50051")
    site.serve(driver)

    def call(flags: str, method: str) -> str:
        line = site.commands[0].replace("example.org:", f"-cacert chain.pem -authority example.org {flags} 127.0.0.1:")
        return site.run(line.replace("Check", method), check=False)

    expect(call("", "Check").split(), ["{", '"status":', '"SERVING"', "}"])
    expect("Code: NotFound" in call("""-d '{"service": "other"}'""", "Check"), True)
    # The stream never ends, so its first message arrives only if nothing holds it back.
    expect("SERVING" in call("-max-time 5", "Watch"), True)


RECIPES = {
    django: "Django under gunicorn",
    fastapi: "FastAPI under uvicorn",
    node: "Node",
    vite: "Vite's dev server",
    grpc: "gRPC",
}


def main() -> None:
    by_name = {recipe.__name__: recipe for recipe in RECIPES}
    for name in sys.argv[1:] or by_name:
        for driver in ("uring", "epoll"):
            with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
                try:
                    by_name[name](Setting(RECIPES[by_name[name]], Path(folder), stack), driver)
                except BaseException:
                    for log in Path(folder).glob("servers.log"):
                        print(log.read_text()[-3000:], file=sys.stderr)
                    raise
            print(f"{name} on {driver}: passed", flush=True)


if __name__ == "__main__":
    main()
