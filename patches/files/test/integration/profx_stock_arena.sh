#!/bin/sh

export MALLOC_CONF="narenas:4"
