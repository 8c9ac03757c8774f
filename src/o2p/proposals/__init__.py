"""Ranked segment proposals from learned boundaries, after CPMC (Carreira and Sminchisescu, TPAMI 2012)."""
