#!/bin/sh

export MALLOC_CONF="prof:true,prof_active:true,lg_prof_sample:0"
