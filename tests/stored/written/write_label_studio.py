"""Label Studio's exports, through its own API. Django's test client calls it, with no server."""

import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from draw import CLASSES, MEMES, emptied

CONFIG = """<View>
  <Image name="image" value="$image"/>
  <Choices name="choice" toName="image">
    <Choice value="not hateful"/><Choice value="hateful"/>
  </Choices>
</View>"""
UPLOADED = ["red square (1).jpg", "নীল আকাশ.jpg", "tea [hot].jpg"]
LOCAL = ["café + noon (2).jpg", "plums 100%.jpg", "ধূসর দিন.jpg"]
SKIP = None  # A cancelled annotation, with hateful still ticked.
VOTES = [[0, 0, 0], [0, 1, 1], [1], [0, 1], [], [SKIP, 0]]
PREDICTED = 4


def start(scratch):
    os.environ.update(
        DJANGO_SETTINGS_MODULE="label_studio.core.settings.label_studio",
        LABEL_STUDIO_BASE_DATA_DIR=str(scratch / "state"),
        LOCAL_FILES_DOCUMENT_ROOT=str(scratch),
        LOCAL_FILES_SERVING_ENABLED="true",
        COLLECT_ANALYTICS="false",
        LATEST_VERSION_CHECK="false",
        FEATURE_FLAGS_OFFLINE="true",
        SENTRY_DSN="",
        FRONTEND_SENTRY_DSN="",
    )
    sys.path.insert(0, str(Path(find_spec("label_studio").origin).parent))
    import django
    from django.core.management import call_command

    django.setup()
    call_command("migrate", verbosity=0)


def sign_in():
    from organizations.models import Organization
    from rest_framework.test import APIClient
    from users.models import User

    users = [User.objects.create(email=f"annotator{n}@example.org") for n in (1, 2, 3)]
    organization = Organization.create_organization(created_by=users[0], title="Memes")
    for user in users:
        organization.add_user(user)
        user.active_organization = organization
        user.save()
        client = APIClient()
        client.force_authenticate(user)
        yield client


def call(method, path, data=None, form="json"):
    response = method(f"/api/{path}", data, format=form)
    assert response.status_code < 300, response.content
    return response


def choose(label):
    value = {"choices": [CLASSES[label]]}
    return [{"from_name": "choice", "to_name": "image", "type": "choices", "value": value}]


def write(scratch, out):
    clients = list(sign_in())
    owner = clients[0]
    settings = {"title": "Memes", "label_config": CONFIG, "maximum_annotations": 3}
    project = call(owner.post, "projects/", settings).json()["id"]
    (scratch / "memes").mkdir()
    for meme, name in zip(MEMES, UPLOADED + LOCAL, strict=True):
        path = shutil.copyfile(meme.picture, scratch / ("memes" if name in LOCAL else "") / name)
        if name in UPLOADED:
            with path.open("rb") as file:
                call(owner.post, f"projects/{project}/import", {"file": file}, "multipart")
    storage = {"project": project, "path": str(scratch / "memes"), "use_blob_urls": True}
    storage_id = call(owner.post, "storages/localfiles/", storage).json()["id"]
    call(owner.post, f"storages/localfiles/{storage_id}/sync")

    for n, (meme, votes) in enumerate(zip(MEMES, VOTES, strict=True)):
        data = call(owner.get, f"tasks/{n + 1}/").json()["data"]
        call(owner.patch, f"tasks/{n + 1}/", {"data": {**data, "text": meme.text}})
        for client, vote in zip(clients, votes, strict=False):
            answer = {"result": choose(1 if vote is SKIP else vote), "was_cancelled": vote is SKIP}
            call(client.post, f"tasks/{n + 1}/annotations/", {**answer, "lead_time": 2.5})
    call(owner.post, "predictions/", {"task": PREDICTED + 1, "result": choose(1), "score": 0.9})

    for kind, name in {"JSON": "full.json", "JSON_MIN": "min.json", "CSV": "table.csv"}.items():
        query = f"exportType={kind}&download_all_tasks=true&download_resources=false"
        (out / name).write_bytes(call(owner.get, f"projects/{project}/export?{query}").getvalue())
    shutil.copytree(scratch / "state/media/upload", out / "upload")
    shutil.copytree(scratch / "memes", out / "memes")


with tempfile.TemporaryDirectory() as folder:
    start(Path(folder))
    write(Path(folder), emptied("label-studio"))
