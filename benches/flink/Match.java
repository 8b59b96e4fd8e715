/** A row of output. */
public final class Match {
    public long start;
    public long end;
    public String id;
    public double[] values;

    static Match of(long start, long end, String id, double... values) {
        Match match = new Match();
        match.start = start;
        match.end = end;
        match.id = id;
        match.values = values;
        return match;
    }
}
