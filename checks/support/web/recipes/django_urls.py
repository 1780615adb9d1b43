"""The Django project's pages: its admin, and one that says what it got."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt


@csrf_exempt
def measure(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"{request.scheme} {len(request.body)}")


urlpatterns = [path("admin/", admin.site.urls), path("measure", measure)]
