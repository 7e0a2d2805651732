/**
 * Named events with one value each.
 * @template Events An object type that gives each event's value.
 */
export declare class Emitter<Events> {
    #private;
    /**
     * Calls `listener` at each such event, until the function that this returns is called.
     * @template {keyof Events} Name
     * @param {Name} name
     * @param {(value: Events[Name]) => void} listener
     * @returns {() => void}
     */
    on<Name extends keyof Events>(name: Name, listener: (value: Events[Name]) => void): () => void;
    /**
     * @template {keyof Events} Name
     * @param {Name} name
     * @param {Events[Name]} [value]
     */
    emit<Name extends keyof Events>(name: Name, value?: Events[Name]): void;
}
