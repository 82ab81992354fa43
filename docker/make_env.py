"""Prints an .env file for docker-compose.yaml: new secrets, and each task's share of this machine's cores."""

import base64
import os
import secrets

WORKER_COUNT = 2
CPU_COUNT = os.cpu_count() or 1
TASKS_PER_WORKER = 2 if CPU_COUNT >= 2 * WORKER_COUNT else 1

print(f"ADMIN_PASSWORD={secrets.token_urlsafe(16)}")
for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "JWT_SECRET", "API_SECRET_KEY"):
    print(f"{name}={secrets.token_hex(32)}")
print(f"FERNET_KEY={base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()}")
print(f"AZURITE_KEY={base64.b64encode(secrets.token_bytes(64)).decode()}")
print(f"WORKERS={WORKER_COUNT}\nTASKS_PER_WORKER={TASKS_PER_WORKER}\nTASKS_AT_ONCE={WORKER_COUNT * TASKS_PER_WORKER}")
print(f"SHARDMILL_THREADS={max(CPU_COUNT // (WORKER_COUNT * TASKS_PER_WORKER), 1)}")
