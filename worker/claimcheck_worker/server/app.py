"""The HTTP server, which implements the routes in schemas/openapi.json."""

import asyncio
import hashlib
import hmac
import logging
from contextlib import suppress

from aiohttp import BodyPartReader, web
from aiohttp.typedefs import Handler

from ..protocol import PROTOCOL_VERSION, Json, get_adapter_digest
from . import validation
from .jobs import DISK_FULL_MESSAGE, JobContext, JobQueue, describe_error
from .storage import ADAPTER_FILES, CONFIG_FILE, Storage, compute_adapter_digest
from .validation import RequestError, enforce_limit

JOB_ROUTE = "/v1/jobs/{id:[0-9a-f]{64}}"
ADAPTER_ROUTE = "/v1/adapters/{digest:[0-9a-f]{64}}"


class Server:
    def __init__(self, settings: Json, queue: JobQueue, storage: Storage) -> None:
        self.settings, self.queue, self.storage = settings, queue, storage
        self.incoming_sizes: list[int] = []  # The size in bytes of each job whose body is still being read.

    async def serve_forever(self) -> None:
        app = web.Application(middlewares=[self.handle_request], client_max_size=validation.MAX_BODY_BYTES + 1)
        app.router.add_get("/v1/identity", self.get_identity)
        app.router.add_put(JOB_ROUTE, self.submit_job)
        app.router.add_get(JOB_ROUTE, self.poll_job)
        app.router.add_delete(JOB_ROUTE, self.delete_job)
        app.router.add_put(ADAPTER_ROUTE, self.upload_adapter)
        app.router.add_get(ADAPTER_ROUTE + "/{file}", self.download_adapter_file)
        # This logger prints malformed headers, which may contain the token.
        logging.getLogger("aiohttp.server").disabled = True
        app_runner = web.AppRunner(app, access_log=None, auto_decompress=False)
        await app_runner.setup()
        await web.TCPSite(app_runner, self.settings["host"], self.settings["port"]).start()
        print(f"\nlistening on port {app_runner.addresses[0][1]}", flush=True)
        while True:
            self.queue.delete_expired()
            pending = self.queue.list_pending()
            digests_in_use = [context.adapter_directory.name for context in pending if context.adapter_directory]
            with suppress(OSError):
                await asyncio.to_thread(self.storage.delete_expired, digests_in_use)
            await asyncio.sleep(30)

    @web.middleware
    async def handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Authenticates the request, and converts the handler's exceptions to error responses."""
        authorization = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(authorization, f"Bearer {self.settings['token']}".encode()):
            return web.Response(status=401, text="The bearer token is missing or invalid. Check CLAIMCHECK_TOKEN.")
        try:
            return await handler(request)
        except RequestError as error:
            headers = {"Retry-After": "10"} if error.status == 429 else None
            return web.Response(status=error.status, text=str(error), headers=headers)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:
            message = describe_error(error)
            return web.Response(status=507 if message == DISK_FULL_MESSAGE else 500, text=message)

    async def get_identity(self, _: web.Request) -> web.Response:
        runner = self.queue.runner
        return web.json_response(
            {"protocol": PROTOCOL_VERSION, "engine": runner.engine_info, "slots": runner.concurrency}
        )

    async def submit_job(self, request: web.Request) -> web.Response:
        job_id, body_bytes = request.match_info["id"], request.content_length
        if body_bytes is None:
            raise RequestError(411, "A job request must have a Content-Length header.")
        enforce_limit(validation.MAX_BODY_BYTES, body_bytes, "The job's size in bytes")
        if self.queue.has_job(job_id):
            await request.release()
            return await self.poll_job(request)
        sizes = [body_bytes, *self.incoming_sizes, *(context.body_bytes for context in self.queue.list_pending())]
        if len(sizes) > validation.MAX_QUEUED_JOBS or sum(sizes) > validation.MAX_QUEUED_BYTES:
            raise RequestError(429, f"The job queue is full ({len(sizes) - 1} jobs). Retry later.")
        self.incoming_sizes.append(body_bytes)
        try:
            # The timeout releases the queue capacity that a stalled client has reserved.
            body = await asyncio.wait_for(request.read(), 600)
            if hashlib.sha256(body).hexdigest() != job_id:
                raise RequestError(400, f"The job id {job_id} is not the SHA-256 of the request body.")
            job = await asyncio.to_thread(validation.validate_job, body, self.settings["models"])
        finally:
            self.incoming_sizes.remove(body_bytes)
        digest = get_adapter_digest(job)
        adapter_directory = self.storage.find_adapter(digest) if digest else None
        if digest and not adapter_directory:
            raise RequestError(409, f"The adapter {digest} has not been uploaded. Upload it and resubmit the job.")
        self.queue.submit_job(job_id, job, JobContext(adapter_directory, body_bytes))
        return await self.poll_job(request)

    async def poll_job(self, request: web.Request) -> web.Response:
        job_id = request.match_info["id"]
        if state := await self.queue.poll_state(job_id):
            return web.json_response(text=state)
        raise RequestError(404, f"The job {job_id} was not found. It was cancelled, or the worker has restarted.")

    async def delete_job(self, request: web.Request) -> web.Response:
        if cleanup_directory := self.queue.delete_job(request.match_info["id"]):
            self.storage.schedule_deletion(cleanup_directory)
        return web.Response(status=204)

    async def upload_adapter(self, request: web.Request) -> web.Response:
        digest = request.match_info["digest"]
        enforce_limit(validation.MAX_ADAPTER_BYTES, request.content_length or 0, "The adapter's size in bytes")
        if request.content_type != "multipart/form-data":
            raise RequestError(400, "The Content-Type of an adapter upload must be multipart/form-data.")
        with self.storage.create_staging_directory() as staging_directory:
            try:
                form = await request.multipart()
                for name in ADAPTER_FILES:
                    part = await form.next()
                    if not isinstance(part, BodyPartReader) or part.name != name:
                        raise ValueError(f"expected a part named {name}")
                    limit = validation.MAX_CONFIG_BYTES if name == CONFIG_FILE else validation.MAX_ADAPTER_BYTES
                    with (staging_directory / name).open("wb") as file:
                        while not part.at_eof():
                            file.write(await part.read_chunk(1 << 20))
                            enforce_limit(limit, file.tell(), f"The size in bytes of {name}")
            except (ValueError, AssertionError) as error:
                raise RequestError(400, f"The multipart form is malformed: {error}.") from error
            if await asyncio.to_thread(compute_adapter_digest, staging_directory) != digest:
                raise RequestError(
                    400,
                    f"The uploaded adapter files do not match the digest {digest}. "
                    "They may have been modified after they were hashed.",
                )
            validation.validate_adapter_config((staging_directory / CONFIG_FILE).read_bytes())
            self.storage.commit_adapter(staging_directory, digest)
        return web.Response(status=204)

    async def download_adapter_file(self, request: web.Request) -> web.StreamResponse:
        digest, name = request.match_info["digest"], request.match_info["file"]
        adapter_directory = self.storage.find_adapter(digest)
        if not adapter_directory or name not in ADAPTER_FILES:
            raise RequestError(404, f"The adapter {digest} is not cached on this worker, or has no such file.")
        return web.FileResponse(adapter_directory / name)
