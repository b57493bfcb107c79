import uuid

from django.db import models


class Order(models.Model):
    total = models.IntegerField(default=0)


class Ticket(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
