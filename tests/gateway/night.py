"""A grant on a real worker, used through the client's primitives alone."""

from appliance.admin import routes
from appliance.core.grant import NAMESPACE, HolderStatement
from appliance.core.job import Job, Request
from appliance.home.tree import snapshot
from tests.gateway.support import grant_request
from tests.support.home import make_key, signature, write_files


class Night:
    """`client` asks for a grant of 3 jobs on the route `python`, and the appliance's operator signs it."""

    def __init__(self, appliance, client, grant_id):
        self.appliance, self.client, self.id = appliance, client, grant_id
        self.key = make_key(appliance.folder / f"holder-{grant_id}")
        routes.update_route(appliance.home, "python", routes.RouteOptions(None, None, allow_grants=True))
        holder = " ".join(self.key.with_suffix(".pub").read_text().split()[:2])
        client.enqueue(grant_request(grant_id, holder=holder))
        appliance.approve(grant_id)
        assert client.wait(grant_id, 120).ok

    def submit(self, job_id, code="print('ran')"):
        folder = write_files(self.appliance.folder / f"input-{job_id}", {"main.py": code})
        request = Request(
            schema_version=1,
            id=job_id,
            route="python",
            submitter=bearer.name if (bearer := self.client.transport.bearer()) else "ada",
        )
        statement = HolderStatement(
            schema_version=1,
            audience=self.client.identity().audience,
            grant_id=self.id,
            nonce=self.client.grant(self.id).nonce,
            job_id=job_id,
            job_digest=Job.of(request, snapshot(folder)).to_digest(),
        )
        signed = statement.to_bytes() + signature(statement.model_dump(), self.key, NAMESPACE)
        self.client.enqueue(request, folder, holder_file=signed)
        return job_id
