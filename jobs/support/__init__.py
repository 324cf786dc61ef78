"""What the jobs and the tests share: stand-ins for servers, models and studies, and a few helpers."""
