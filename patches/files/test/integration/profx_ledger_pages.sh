#!/bin/sh

if [ "x${enable_prof}" = "x1" ] ; then
  export MALLOC_CONF="prof:true,prof_active:true,prof_peak:true,prof_totals_max:1000,prof_compact:false"
fi
