from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from shop.models import Order
from shop.tasks import task


@task
def declared_in_a_view(order):
    return Order.objects.get(pk=order).total


@transaction.atomic
def buy(request):
    return HttpResponse(declared_in_a_view.enqueue(Order.objects.create(total=7).pk).id)


urlpatterns = [path("buy", buy)]
